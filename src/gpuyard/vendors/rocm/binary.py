"""Read clang's offload bundles of AMD code objects, plain and compressed."""

import re
import struct
from typing import Literal, NamedTuple

from gpuyard.audit.compression import Decompressor
from gpuyard.audit.inventory import Inventory
from gpuyard.audit.verdict import Image
from gpuyard.elf import reader as elf
from gpuyard.elf.reader import Elf
from gpuyard.elf.view import ByteView, check_count, damaged
from gpuyard.errors import AuditError, ConfigError
from gpuyard.vendors.rocm import archs
from gpuyard.vendors.rocm.code_object import read_code_object as read_code_object
from gpuyard.vendors.rocm.code_object import read_kernels as read_kernels

_PLAIN = "__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
# Where clang --offload-new-driver leaves an object's device code, and OpenMP a program's.
_NEW_DRIVER = ".llvm.offloading"

MAGICS = (_PLAIN.encode(), _COMPRESSED)
SUFFIXES = (".hsaco", ".co", ".hipfb", ".kpack")
SECTIONS = (".hip_fatbin", _PLAIN, _NEW_DRIVER)
ELF_MACHINE = 224
REGISTER_SYMBOL = b"__hipRegisterFatBinary"

_MAX_ENTRIES = 256
_MAX_ID_LENGTH = 200
_LARGEST_INDEX = 1 << 16
# By version: the packed size with this header (not in 1), the unpacked size, then a hash.
_COMPRESSED_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}
_CODECS: dict[int, Literal["zlib", "zstd"]] = {0: "zlib", 1: "zstd"}
# Two patterns, since one that begins with a fixed text is found many times faster.
_STARTS = (
    re.compile(_PLAIN.encode() + rb"[^\0]\0{7}"),
    re.compile(_COMPRESSED + rb"[\1-\3]\0[\0\1]\0"),
)


class _Entry(NamedTuple):
    id: str  # a kind, a triple and a target: hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-
    size: int
    code: ByteView | None = None  # only where kernels are wanted


def read_sections(host: Elf, inventory: Inventory) -> None:
    vendor = archs.AmdArch.vendor
    if host.section_sizes(".rocm_kpack_ref"):
        inventory.add_unreadable("its device code in separate .kpack files", vendor)
    elif host.has_removed(".hip_fatbin"):
        inventory.add_unreadable("a .hip_fatbin section whose contents were removed", vendor)
    # With -fgpu-rdc, an object has a section for each target, named by the magic and the ID.
    relocatable = []
    for section in host.sections(*SECTIONS):
        inventory.count_part()
        if section.name.startswith(_PLAIN):
            relocatable.append(_Entry(section.name.removeprefix(_PLAIN), section.size))
        elif section.name.startswith(_NEW_DRIVER):
            inventory.add_intermediate("llvm-offloading")
            inventory.add_unreadable("device code in LLVM's offloading format")
        else:
            read_container(section, inventory)
    if relocatable:
        _add(inventory, relocatable)


def read_embedded(data: ByteView, inventory: Inventory) -> None:
    starts = {pattern: data.find(pattern, 0) for pattern in _STARTS}
    while (offset := min(starts.values())) < data.size:
        inventory.count_bundle()
        try:
            size = _read_bundle(data.part(data.name, offset), inventory)
            inventory.claim(data.part(data.name, offset, size))
            offset += size
        except AuditError:  # data may hold anything, such as the magic for a reader of bundles
            offset += 1
        starts |= {
            pattern: data.find(pattern, offset) for pattern, at in starts.items() if at < offset
        }


def read_container(view: ByteView, inventory: Inventory) -> None:
    """Read the consecutive bundles of a section or a file."""
    offset = 0
    while (offset := view.skip_padding(offset)) < view.size:
        inventory.count_bundle()
        offset += _read_bundle(view.part(view.name, offset), inventory)


def _read_bundle(view: ByteView, inventory: Inventory) -> int:
    """Add the bundle at the start of `view`, and return its size."""
    read = _read_compressed if view.startswith(_COMPRESSED) else _read_plain
    entries, size = read(view, inventory.wants_kernels)
    view.part("an offload bundle", 0, size)
    _add(inventory, entries)
    return size


def _read_plain(bundle: ByteView, with_code: bool) -> tuple[list[_Entry], int]:
    if not bundle.startswith(_PLAIN.encode()):
        raise damaged(f"{bundle.name} holds something that is no offload bundle")
    (count,) = bundle.unpack("<Q", len(_PLAIN))
    check_count(count, "entries in one offload bundle", _MAX_ENTRIES)
    entries = []
    end = offset = len(_PLAIN) + 8
    for _ in range(count):
        start, size, id_size = bundle.unpack("<QQQ", offset)
        check_count(id_size, "letters in a target's name", _MAX_ID_LENGTH)
        (name,) = bundle.unpack(f"{id_size}s", offset + 24)
        code = bundle.part("a code object", start, size) if with_code and size else None
        entries.append(_Entry(name.decode(errors="replace"), size, code))
        offset += 24 + id_size
        end = max(end, offset, start + size if size else 0)
    return entries, end


def _read_compressed(bundle: ByteView, with_code: bool) -> tuple[list[_Entry], int]:
    version, method = bundle.unpack("<4xHH")
    if version not in _COMPRESSED_HEADERS or method not in _CODECS:
        raise AuditError(
            f"unknown kind of compressed offload bundle (version {version}, method {method})",
            "update gpuyard, or build with --no-offload-compress",
        )
    layout = _COMPRESSED_HEADERS[version]
    header_size = struct.calcsize(layout)
    *stated, unpacked = bundle.unpack(layout)
    packed = stated[0] - header_size if stated else None
    stream = Decompressor(bundle.part("a compressed bundle", header_size, packed), _CODECS[method])
    plain = stream.read(unpacked if with_code else _LARGEST_INDEX)
    entries, end = _read_plain(ByteView(plain, "a compressed bundle"), with_code)
    if end > unpacked:
        raise damaged("a code object runs past the end of its compressed bundle")
    size = header_size + (stream.packed_size() if packed is None else packed)
    # The entries are packed as one, so each is given its share.
    total = sum(entry.size for entry in entries)
    return [e._replace(size=max(1, size * e.size // total)) for e in entries if e.size], size


def _add(inventory: Inventory, entries: list[_Entry]) -> None:
    images, portable = [], []
    for name, size, code in entries:
        inventory.count_part()
        if not size or name.startswith("host-"):
            continue
        if name.endswith(f"-{archs.SPIRV}"):
            inventory.add_intermediate(str(archs.SPIRV))
            portable.append(Image(archs.SPIRV, 0))
        elif "-gfx" not in name:
            inventory.add_unreadable(f"device code for {name!a}")
        else:
            images.append(Image(_target(name), size))
            if code and code.startswith(elf.MAGIC):
                inventory.kernels.update(read_kernels(Elf(code), images[-1].arch))
    inventory.add_fat_binary(images, unlisted=portable)


def _target(name: str) -> archs.AmdArch:
    try:
        return archs.parse("gfx" + name.partition("-gfx")[2])[0]
    except ConfigError:
        raise AuditError(
            f"an offload bundle has the unknown target {name!a}",
            "update gpuyard, or check that the file is not damaged",
        ) from None
