"""Read NVIDIA's fat binaries. The layout is unpublished, so tests compare with cuobjdump."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpuyard.audit.compression import Decompressor, expand_lz4
from gpuyard.audit.inventory import Inventory
from gpuyard.audit.verdict import Image
from gpuyard.elf import reader as elf
from gpuyard.elf.reader import Elf
from gpuyard.elf.view import ByteView, check_count, damaged
from gpuyard.errors import AuditError
from gpuyard.model.versions import Version
from gpuyard.vendors.cuda import cubin
from gpuyard.vendors.cuda.archs import CudaArch

MAGICS = (b"\x50\xed\x55\xba",)
ELF_MACHINE = 190

_LOADED, _RELOCATABLE = ".nv_fatbin", "__nv_relfatbin"
_HEADER = "<4s2xHQ"
_HEADER_SIZE = 16
# The magic, version 1 and the header's size: long enough not to occur by chance.
_START = re.compile(re.escape(MAGICS[0] + b"\1\0\x10\0"))
_ENTRY = "<H2xIQI4xHHI8xQ8xQ"
_ENTRY_SIZE = 64
_MAX_ENTRIES = 4096
_PTX, _CUBIN, _LTO = 1, 2, 8
_LZ4, _ZSTD = 1 << 13, 1 << 15
_ACCELERATED, _FAMILY = 1 << 20, 1 << 21
# Cubins are unpacked only for details, which are not worth more than this for one container.
_UNPACK_BUDGET = 64 << 20
_MIN_COST = 16 << 10
_LARGEST_WITHOUT_CODE = 4096

# An entry gives the version of the PTX language; the toolkit's major is four more, but for these.
_PTX_TOOLKITS = {
    (5, 0): (8, 0),
    (6, 0): (9, 0),
    (6, 1): (9, 1),
    (6, 2): (9, 2),
    (6, 3): (10, 0),
    (6, 4): (10, 1),
    (6, 5): (10, 2),
    (8, 6): (12, 7),
    (8, 7): (12, 8),
    (8, 8): (12, 9),
}


class _Entry(NamedTuple):
    kind: int
    header_size: int
    padded_size: int
    packed_size: int
    minor: int
    major: int
    number: int
    flags: int
    unpacked_size: int

    @property
    def arch(self) -> CudaArch:
        suffix = "a" if self.flags & _ACCELERATED else "f" if self.flags & _FAMILY else ""
        return cubin.checked_arch(self.number, suffix, ptx=self.kind == _PTX)

    @property
    def full_size(self) -> int:
        return self.unpacked_size if self.flags & (_LZ4 | _ZSTD) else self.padded_size


_FatBinary = list[tuple[_Entry, ByteView]]


def read_sections(host: Elf, inventory: Inventory) -> None:
    for section in host.sections(_LOADED, _RELOCATABLE):
        if section.name == _RELOCATABLE and not host.is_object:
            _read_link_inputs(section, inventory)
        else:
            read_container(section, inventory)


def read_container(view: ByteView, inventory: Inventory) -> None:
    reader = _EntryReader(inventory)
    for fat_binary in _fat_binaries(view, inventory):
        inventory.add_fat_binary(reader.images(fat_binary), has_code=reader.has_code(fat_binary))


def read_embedded(data: ByteView, inventory: Inventory) -> None:
    reader = _EntryReader(inventory)
    offset = 0
    while (offset := data.find(_START, offset)) < data.size:
        inventory.count_part()
        try:
            fat_binary, end = _fat_binary_at(data, offset, inventory)
            images = reader.images(fat_binary)
        except AuditError:  # data may hold anything, such as a header to be filled in later
            offset += 1
        else:
            inventory.add_fat_binary(images, has_code=False)
            offset = end


def read_code_object(code: Elf, size: int) -> Image:
    return Image(cubin.read_arch(code), size, cubin.read_toolkit(code))


def _read_link_inputs(view: ByteView, inventory: Inventory) -> None:
    """Read the inputs that a file linked with -rdc keeps. Only their PTX can run.

    The driver must then link all of them, so PTX counts only within every input's range. That
    leaves out the newest PTX of libcudadevrt.a, which is built for every GPU.
    """
    reader = _EntryReader(inventory)
    sizes: Counter[tuple[CudaArch, Version | None]] = Counter()
    lowest, highest = 0, 1000
    for fat_binary in _fat_binaries(view, inventory):
        numbers = [entry.number for entry, _ in fat_binary] or [lowest, highest]
        lowest, highest = max(lowest, min(numbers)), min(highest, max(numbers))
        for entry, payload in fat_binary:
            if entry.kind == _PTX:
                sizes[entry.arch, reader.toolkit(entry, payload)] += _size(entry)
    inventory.add_fallbacks(
        [
            Image(arch, size, toolkit)
            for (arch, toolkit), size in sizes.items()
            if lowest <= arch.number <= highest
        ]
    )


def _fat_binaries(view: ByteView, inventory: Inventory) -> Iterator[_FatBinary]:
    """Yield the consecutive fat binaries of a section or a file."""
    offset = 0
    while (offset := view.skip_padding(offset)) < view.size:
        inventory.count_part()
        fat_binary, offset = _fat_binary_at(view, offset, inventory)
        yield fat_binary


def _fat_binary_at(view: ByteView, start: int, inventory: Inventory) -> tuple[_FatBinary, int]:
    """Return its entries, and the offset of its end."""
    magic, header_size, size = view.unpack(_HEADER, start)
    if magic not in MAGICS or header_size < _HEADER_SIZE:
        raise damaged(f"{view.name} has no fat binary at byte {start}")
    body = view.part("a fat binary", start + header_size, size)
    entries: _FatBinary = []
    offset = 0
    while offset < size:
        inventory.count_part()
        check_count(len(entries), "images in one fat binary", _MAX_ENTRIES)
        entry = _Entry(*body.unpack(_ENTRY, offset))
        if entry.header_size < _ENTRY_SIZE:
            raise damaged("an image's header is too short")
        entries.append(
            (entry, body.part("an image", offset + entry.header_size, entry.padded_size))
        )
        offset += _size(entry)
    return entries, start + header_size + size


def _size(entry: _Entry) -> int:
    return entry.header_size + entry.padded_size


class _EntryReader:
    """Reads entry headers, and unpacks few cubins, since a library has thousands."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._toolkits: dict[tuple[int, int], Version | None] = {}
        self._budget = _UNPACK_BUDGET

    def images(self, fat_binary: _FatBinary) -> list[Image]:
        images = []
        for entry, payload in fat_binary:
            if entry.kind in (_PTX, _CUBIN):
                images.append(Image(entry.arch, _size(entry), self.toolkit(entry, payload)))
            elif entry.kind == _LTO:
                self._inventory.add_intermediate(f"lto_{entry.number}{entry.arch.suffix}")
        return images

    def toolkit(self, entry: _Entry, payload: ByteView) -> Version | None:
        if entry.kind == _PTX:
            usual = (entry.major + 4, entry.minor) if entry.major >= 7 else None
            return _PTX_TOOLKITS.get((entry.major, entry.minor), usual)
        # Assume one toolkit for all cubins of an architecture and ELF ABI.
        key = entry.number, entry.minor
        if key not in self._toolkits and (code := self._unpack(entry, payload)):
            self._toolkits[key] = cubin.read_toolkit(code)
        return self._toolkits.get(key)

    def has_code(self, fat_binary: _FatBinary) -> bool:
        """Tell real code from the empty fat binary that nvcc adds when it links."""
        cubins = [(entry, payload) for entry, payload in fat_binary if entry.kind == _CUBIN]
        if not cubins or any(entry.full_size > _LARGEST_WITHOUT_CODE for entry, _ in cubins):
            return True
        unpacked = (self._unpack(entry, payload) for entry, payload in cubins)
        return any(code is None or cubin.has_code(code) for code in unpacked)

    def _unpack(self, entry: _Entry, payload: ByteView) -> Elf | None:
        compressed = entry.flags & (_LZ4 | _ZSTD)
        cost = _MIN_COST + (entry.unpacked_size + entry.packed_size if compressed else 0)
        if cost > self._budget:
            return None
        self._budget -= cost
        if not compressed:
            # It may be packed in a way that came after this reader.
            return Elf(payload) if payload.startswith(elf.MAGIC) else None
        packed = payload.part("a compressed cubin", 0, entry.packed_size)
        if entry.flags & _LZ4:
            return Elf(ByteView(expand_lz4(packed, entry.unpacked_size), "a cubin"))
        return Elf(ByteView(Decompressor(packed, "zstd").read(entry.unpacked_size), "a cubin"))
