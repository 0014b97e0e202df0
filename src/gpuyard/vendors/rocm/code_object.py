"""Read a code object: AMD's machine code, in an ELF file."""

import re
from collections.abc import Iterator

import msgspec

from gpuyard.audit.inventory import Kernel
from gpuyard.audit.verdict import Image
from gpuyard.elf.reader import Elf
from gpuyard.elf.view import damaged
from gpuyard.errors import AuditError
from gpuyard.model.archs import Arch
from gpuyard.vendors.rocm.archs import AmdArch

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
            "1310 9-generic 10-1-generic 10-3-generic 11-generic 1152 - 1154",
            "1153 12-generic 1251 12-5-generic 1172 1170 1171 9-4-generic",
            "- - 11-7-generic 13-generic",
        ]
    )
    for column, name in enumerate(names.split())
    if name != "-"
} | {0xEB: "gfx1250-strict"}
# From this ELF ABI (code object 4) on, a feature takes two bits: absent, any, off or on.
_TWO_BIT_ABI = 2
_SETTINGS = (None, None, False, True)
_NT_AMDGPU_METADATA = 32
# With -fgpu-rdc, clang appends a hash of the command line to the names of static kernels.
_UNIT_HASH = re.compile(r"\.(intern|static|anon)\.[0-9a-f]+$")


class _KernelMetadata(msgspec.Struct, rename=lambda name: f".{name}"):
    name: str
    vgpr_count: int
    private_segment_fixed_size: int
    group_segment_fixed_size: int
    uses_dynamic_stack: bool = False


class _Metadata(msgspec.Struct, rename=lambda name: f"amdhsa.{name}"):
    kernels: list[_KernelMetadata] = []


def read_code_object(code: Elf, size: int) -> Image:
    processor = _PROCESSORS.get(code.flags & 0xFF)
    if processor is None:
        raise AuditError(f"unknown AMD processor {code.flags & 0xFF:#x}", "update gpuyard")
    if code.abi_version >= _TWO_BIT_ABI:
        sramecc, xnack = _SETTINGS[code.flags >> 10 & 3], _SETTINGS[code.flags >> 8 & 3]
    else:
        sramecc, xnack = bool(code.flags & 0x200) or None, bool(code.flags & 0x100) or None
    return Image(AmdArch(processor, sramecc=sramecc, xnack=xnack), size)


def read_kernels(code: Elf, arch: Arch) -> Iterator[Kernel]:
    sizes = {symbol.name: symbol.size for symbol in code.symbols()}
    for note in _metadata_notes(code):
        try:
            kernels = msgspec.msgpack.decode(note, type=_Metadata).kernels
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise damaged(f"a code object's metadata cannot be read ({error})") from None
        for kernel in kernels:
            yield Kernel(
                kernel.name,
                arch,
                registers=kernel.vgpr_count,
                stack_bytes=None
                if kernel.uses_dynamic_stack
                else kernel.private_segment_fixed_size,
                shared_bytes=kernel.group_segment_fixed_size,
                code_bytes=sizes.get(kernel.name, 0),
                stable_name=_UNIT_HASH.sub("", kernel.name),
            )


def _metadata_notes(code: Elf) -> Iterator[bytes]:
    for notes in code.sections(".note"):
        offset = 0
        while offset < notes.size:
            name_size, size, kind = notes.unpack("<III", offset)
            offset += 12 + name_size + -name_size % 4
            if kind == _NT_AMDGPU_METADATA:
                yield notes.part("a note", offset, size).head(size)
            offset += size + -size % 4
