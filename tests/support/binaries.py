"""Small binaries made byte by byte, for the faults and versions that no compiler here writes."""

import hashlib
import io
import struct
import sys
import zipfile
import zlib

import lz4.block

from gpuyard.model.archs import parse_arch

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OBJECT, SHARED = 1, 3


def elf(sections=(), *, kind=SHARED, machine=62, abi=0, version=1, flags=0, bits=64, order="<"):
    """An ELF file of (name, contents) sections. Contents of None were removed from the file."""
    word = "Q" if bits == 64 else "I"
    header = struct.Struct(f"{order}4sBBBxB7xHHI3{word}IHHHHHH")
    row = struct.Struct(f"{order}II4{word}II2{word}")
    sections = list(sections)
    names = b"".join(b"\0" + name.encode() for name, _ in sections) + b"\0.shstrtab\0"
    body, rows, name_at = bytearray(), [bytes(row.size)], 1
    for name, contents in [*sections, (".shstrtab", names)]:
        place = (header.size + len(body), 4096 if contents is None else len(contents))
        rows.append(row.pack(name_at, 8 if contents is None else 1, 0, 0, *place, 0, 0, 1, 0))
        body += contents or b""
        name_at += len(name) + 1
    identity = (b"\x7fELF", bits // 32, "<>".index(order) + 1, 1, abi, kind, machine, version)
    table = (header.size + len(body), flags, header.size, 0, 0, row.size, len(rows), len(rows) - 1)
    return header.pack(*identity, 0, 0, *table) + body + b"".join(rows)


def cubin(number, *, toolkit=129, code=True):
    sections = [(".text.kernel", bytes(16))] if code else []
    return elf(sections, machine=190, abi=7, version=toolkit, flags=number)


def fatbin(*names, codec=None, language=(8, 8), code=True):
    """A fat binary with an image for each name, such as sm_90a, compute_80 or lto_90."""
    body = b""
    for name in names:
        arch = parse_arch(name.replace("lto", "sm"))
        kind = 8 if name.startswith("lto") else 1 if arch.ptx else 2
        plain = cubin(arch.number, code=code) if kind == 2 else b".version 8.8\n"
        flags, payload = {
            None: (0, plain),
            "lz4": (1 << 13, lz4.block.compress(plain, store_size=False)),
            "zstd": (1 << 15, zstd.compress(plain)),
        }[codec]
        flags |= {"": 0, "a": 1 << 20, "f": 1 << 21}[arch.suffix]
        major, minor = language if kind == 1 else (1, 7)
        padded = payload + bytes(-len(payload) % 8)
        sizes = (64, len(padded), len(payload))
        body += struct.pack("<HHIQI4xHHI", kind, 0x101, *sizes, minor, major, arch.number)
        body += struct.pack("<8xQ8xQ", flags, len(plain)) + padded
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def library(*fatbins, **options):
    return elf([(".nv_fatbin", b"".join(fatbins))], **options)


def bundle(*targets, code=b"\x01" * 100):
    entries = [(b"host-x86_64-unknown-linux-gnu-", b"")]
    entries += [(f"hipv4-amdgcn-amd-amdhsa--{target}".encode(), code) for target in targets]
    index = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    offset = len(index) + sum(24 + len(name) for name, _ in entries)
    for name, contents in entries:
        index += struct.pack("<QQQ", offset, len(contents), len(name)) + name
        offset += len(contents)
    return index + b"".join(contents for _, contents in entries)


def compressed_bundle(plain, version, codec="zstd"):
    packed = (zstd if codec == "zstd" else zlib).compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(packed), len(plain)),
        3: struct.pack("<QQ", 32 + len(packed), len(plain)),
    }[version]
    digest = hashlib.md5(plain).digest()[:8]
    return b"CCOB" + struct.pack("<HH", version, codec == "zstd") + sizes + digest + packed


def static_archive(*members):
    return b"!<arch>\n" + b"".join(
        f"{f'{index}.o/':<48}{len(member):<10}`\n".encode() + member + b"\n" * (len(member) % 2)
        for index, member in enumerate(members)
    )


def wheel(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
