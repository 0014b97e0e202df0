"""Let a plain #include and -lNAME find the externals that `libs` names."""

from collections.abc import Iterator
from pathlib import Path

from gpuyard.model.externals import holds_c_library
from gpuyard.toolchain import sdk_targets
from gpuyard.toolchain.protocol import COMPILER_VARIABLES, Toolchain, vendor_of


def compile_flags(toolchain: Toolchain) -> dict[str, tuple[str, ...]]:
    """Return by language the flags that find their headers, after those of the C library."""
    folders = _folders(toolchain, "include", "include/*-linux-gnu")
    flags = tuple(f"-idirafter{folder}" for folder in folders)
    vendor = vendor_of(toolchain.cell.backend)
    return {
        language: flags if language in COMPILER_VARIABLES else vendor.host_half(toolchain, flags)
        for language in (toolchain.compilers if flags else ())
    }


def link_folders(toolchain: Toolchain) -> list[Path]:
    """List where `-lNAME` finds their libraries. The pinned C library must come before /usr's."""
    folders = list(_folders(toolchain, *sdk_targets.LIBRARY_FOLDERS))
    pinned = toolchain.host.pinned
    if pinned and any(it.is_searched and holds_c_library(it.path) for it in toolchain.externals):
        return [pinned.gcc_dir, pinned.sysroot / "usr/lib64", pinned.sysroot / "lib64", *folders]
    return folders


def _folders(toolchain: Toolchain, *patterns: str) -> Iterator[Path]:
    for external in (each for each in toolchain.externals if each.is_searched):
        for pattern in patterns:
            yield from [external.path] if pattern == "." else sorted(external.path.glob(pattern))
