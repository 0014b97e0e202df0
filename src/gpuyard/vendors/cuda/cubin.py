"""Read a cubin: NVIDIA's machine code, in an ELF file."""

import re
from collections.abc import Iterator

from gpuyard.audit.inventory import Kernel
from gpuyard.elf.reader import Elf
from gpuyard.elf.view import damaged
from gpuyard.model.archs import Arch
from gpuyard.model.versions import Version
from gpuyard.vendors.cuda.archs import CudaArch

# From this ELF ABI on, the details stand in notes, and no longer in the header.
_NOTES_ABI = 8
_OLD_ACCELERATED = 0x800
_ARCH_OPTION = re.compile(rb"-arch[ =]sm_[0-9]+([af]?)")
_RELEASE = re.compile(rb"release ([0-9]{1,3})\.([0-9]{1,3})")
_KERNEL_FLAG = 0x10
# In .nv.info: the format whose records have a size, and three that give a function a number.
_SIZED = 4
_FRAME_SIZE, _STACK_SIZE, _REGISTERS = 0x11, 0x12, 0x2F
_UNBOUNDED = 0xFFFFFFFF
# nvcc names what is local to a source with an ID: a hash of the path, the file's name, and then
# another hash or a symbol. The number before it is the length of the ID and of any marker.
_UNIT = re.compile(
    r"(?:__nv_static_(?P<static>[0-9]{1,5})_|(?P<length>[0-9]{1,5})(?=_GLOBAL__N_|_INTERNAL))"
    r"(?P<id>(?:_GLOBAL__N_|_INTERNAL)?_[0-9a-f]{8}_(?P<file_length>[0-9]{1,4})_)"
)


def checked_arch(number: int, suffix: str, *, ptx: bool = False) -> CudaArch:
    if not 10 <= number < 1000:
        raise damaged(f"there is no architecture {number}")
    return CudaArch(number, suffix, ptx)


def read_arch(cubin: Elf) -> CudaArch:
    if cubin.abi_version < _NOTES_ABI:
        return checked_arch(cubin.flags & 0xFF, "a" if cubin.flags & _OLD_ACCELERATED else "")
    # The header is the same for sm_100, sm_100a and sm_100f; the recorded command line is not.
    option = _ARCH_OPTION.search(_tool_note(cubin))
    return checked_arch(cubin.flags >> 8 & 0xFF, option[1].decode() if option else "")


def read_toolkit(cubin: Elf) -> Version | None:
    if cubin.abi_version < _NOTES_ABI:
        return divmod(cubin.version, 10) if 10 < cubin.version < 1000 else None
    release = _RELEASE.search(_tool_note(cubin))
    return (int(release[1]), int(release[2])) if release else None


def has_code(cubin: Elf) -> bool:
    """Look for kernels or device variables: both need an image for the GPU."""
    return any(cubin.sections(".text", ".nv.global", ".nv.constant"))


def read_kernels(cubin: Elf, arch: Arch) -> Iterator[Kernel]:
    numbers = _function_numbers(cubin)
    sizes = cubin.section_sizes(".text.", ".nv.shared.")
    for index, (name, _, flags) in enumerate(cubin.symbols()):
        if flags & _KERNEL_FLAG and f".text.{name}" in sizes:
            # Before the device link, only the kernel's own frame is known.
            stack = numbers.get((_STACK_SIZE, index), numbers.get((_FRAME_SIZE, index), 0))
            yield Kernel(
                name,
                arch,
                registers=numbers.get((_REGISTERS, index), 0),
                stack_bytes=None if stack == _UNBOUNDED else stack,
                shared_bytes=sizes.get(f".nv.shared.{name}", 0),
                code_bytes=sizes[f".text.{name}"],
                stable_name=stable_name(name),
            )


def stable_name(name: str) -> str:
    """Replace each ID of a source in a symbol with the source's file name."""
    stable = ""
    while unit := _UNIT.search(name):
        digits, start = unit["static"] or unit["length"], unit.start("id")
        # The first digits may be the end of a namespace's name.
        while start + int(digits) > len(name) and digits[1:]:
            digits = digits[1:]
        file = name[unit.end() : unit.end() + int(unit["file_length"])]
        before = name[: unit.start() if unit["static"] else start - len(digits)]
        stable += f"{before}<{file}>"
        name = name[max(start + int(digits), unit.end()) :]
    return stable + name


def _function_numbers(cubin: Elf) -> dict[tuple[int, int], int]:
    """Read .nv.info, by attribute and symbol index."""
    numbers = {}
    for info in (section for section in cubin.sections(".nv.info") if section.name == ".nv.info"):
        offset = 0
        while offset < info.size:
            layout, attribute, size = info.unpack("<BBH", offset)
            if layout == _SIZED and attribute in (_FRAME_SIZE, _STACK_SIZE, _REGISTERS):
                symbol, value = info.unpack("<II", offset + 4)
                numbers[attribute, symbol] = value
            offset += 4 + (size if layout == _SIZED else 0)
    return numbers


def _tool_note(cubin: Elf) -> bytes:
    return next((note.head(4096) for note in cubin.sections(".note.nv.tkinfo")), b"")
