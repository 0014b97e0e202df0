"""Read AMD's code objects, and clang's offload bundles of them, plain and compressed."""

import struct
from typing import Literal

from gpuyard.audit.compression import Decompressor
from gpuyard.audit.inventory import Inventory
from gpuyard.audit.verdict import Image
from gpuyard.elf.reader import Elf
from gpuyard.elf.view import ByteView, check_count, damaged
from gpuyard.errors import AuditError, ConfigError
from gpuyard.vendors.rocm import archs as amdgpu_archs
from gpuyard.vendors.rocm.archs import AmdArch

_PLAIN = "__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
# Where clang --offload-new-driver leaves an object's device code for the link.
_NEW_DRIVER = ".llvm.offloading"

MAGICS = (_PLAIN.encode(), _COMPRESSED)
ELF_MACHINE = 224

_MAX_ENTRIES = 256
_MAX_ID_LENGTH = 200
_LARGEST_INDEX = 1 << 16
# By version: the packed size with this header (not in 1), the unpacked size, then a hash.
_COMPRESSED_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}
_CODECS: dict[int, Literal["zlib", "zstd"]] = {0: "zlib", 1: "zstd"}

# LLVM's EF_AMDGPU_MACH numbers, eight to a row from 0x20.
_PROCESSORS = {
    0x20 + 8 * row + column: f"gfx{name}"
    for row, names in enumerate(
        [
            "600 601 700 701 702 703 704 -",
            "801 802 803 810 900 902 904 906",
            "908 909 90c 1010 1011 1012 1030 1031",
            "1032 1033 602 705 805 1035 1034 90a",
            "940 1100 1013 1150 1103 1036 1101 1102",
            "1200 1250 1151 941 942 - 1201 950",
            "- 9-generic 10-1-generic 10-3-generic 11-generic 1152 - -",
            "1153 12-generic - - - - - 9-4-generic",
        ]
    )
    for column, name in enumerate(names.split())
    if name != "-"
}
# From this ELF ABI (code object 4) on, a feature takes two bits: absent, any, off or on.
_TWO_BIT_ABI = 2
_SETTINGS = (None, None, False, True)


def read_sections(host: Elf, inventory: Inventory) -> None:
    # With -fgpu-rdc, an object has a section for each target, named by the magic and the ID.
    relocatable = []
    for section in host.sections(".hip_fatbin", _PLAIN, _NEW_DRIVER):
        inventory.count_part()
        if section.name.startswith(_PLAIN):
            relocatable.append((section.name.removeprefix(_PLAIN), section.size))
        elif section.name.startswith(_NEW_DRIVER):
            inventory.add_intermediate("llvm-offloading")
        else:
            read_container(section, inventory)
    if relocatable:
        _add(inventory, relocatable)


def read_embedded(data: ByteView, inventory: Inventory) -> None:
    """Do nothing: AMD's libraries keep the kernels that they load in separate files."""


def read_container(view: ByteView, inventory: Inventory) -> None:
    """Read the bundles that lie one after another in a section or a file."""
    offset = 0
    while (offset := view.skip_padding(offset)) < view.size:
        inventory.count_bundle()
        rest = view.part(view.name, offset)
        entries, size = _read_compressed(rest) if rest.startswith(_COMPRESSED) else _index(rest)
        view.part("an offload bundle", offset, size)
        _add(inventory, entries)
        offset += size


def read_code_object(code: Elf, size: int) -> Image:
    processor = _PROCESSORS.get(code.flags & 0xFF)
    if processor is None:
        raise AuditError(f"unknown AMD processor {code.flags & 0xFF:#x}", "update gpuyard")
    if code.abi_version >= _TWO_BIT_ABI:
        sramecc, xnack = _SETTINGS[code.flags >> 10 & 3], _SETTINGS[code.flags >> 8 & 3]
    else:
        sramecc, xnack = bool(code.flags & 0x200) or None, bool(code.flags & 0x100) or None
    return Image(AmdArch(processor, sramecc=sramecc, xnack=xnack), size)


def _index(bundle: ByteView) -> tuple[list[tuple[str, int]], int]:
    """Return each entry's ID and size, and the size of the bundle."""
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
        entries.append((name.decode(errors="replace"), size))
        offset += 24 + id_size
        end = max(end, offset, start + size if size else 0)
    return entries, end


def _read_compressed(bundle: ByteView) -> tuple[list[tuple[str, int]], int]:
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
    entries, end = _index(ByteView(stream.read(_LARGEST_INDEX), "a compressed bundle"))
    if end > unpacked:
        raise damaged("a code object runs past the end of its compressed bundle")
    size = header_size + (stream.packed_size() if packed is None else packed)
    # The entries are packed as one, so each is given its share.
    total = sum(entry_size for _, entry_size in entries)
    return [(name, max(1, size * part // total)) for name, part in entries if part], size


def _add(inventory: Inventory, entries: list[tuple[str, int]]) -> None:
    """Add a bundle's entries, which have IDs such as hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-."""
    images = []
    for name, size in entries:
        inventory.count_part()
        if not size or name.startswith("host-"):
            continue
        if name.endswith("-amdgcnspirv"):
            inventory.add_intermediate("amdgcnspirv")
            continue
        try:
            (arch,) = amdgpu_archs.parse("gfx" + name.partition("-gfx")[2])
        except ConfigError:
            raise AuditError(
                f"an offload bundle has the unknown target {name!a}",
                "update gpuyard, or check that the file is not damaged",
            ) from None
        images.append(Image(arch, size))
    inventory.add_fat_binary(images)
