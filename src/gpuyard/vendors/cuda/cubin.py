"""Read a cubin: NVIDIA's machine code, in an ELF file."""

import re

from gpuyard.elf.reader import Elf
from gpuyard.elf.view import damaged
from gpuyard.model.versions import Version
from gpuyard.vendors.cuda.archs import CudaArch

# From this ELF ABI on, the details stand in notes, and no longer in the header.
_NOTES_ABI = 8
_OLD_ACCELERATED = 0x800
_ARCH_OPTION = re.compile(rb"-arch[ =]sm_[0-9]+([af]?)")
_RELEASE = re.compile(rb"release ([0-9]{1,3})\.([0-9]{1,3})")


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


def _tool_note(cubin: Elf) -> bytes:
    return next((note.head(4096) for note in cubin.sections(".note.nv.tkinfo")), b"")
