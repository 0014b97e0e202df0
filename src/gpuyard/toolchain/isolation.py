"""Keep the machine's headers and libraries out of a build with a pinned host toolchain."""

import re
from dataclasses import replace

from gpuyard.toolchain.host import PLAIN_NAMES, HostToolchain
from gpuyard.toolchain.protocol import Toolchain

# Through these, the compilers, CMake or pkg-config would find the machine's files.
_LEAKS = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "CLANG_NO_DEFAULT_CONFIG"),
    *("CMAKE_INCLUDE_PATH", "CMAKE_LIBRARY_PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH"),
)
_NOT_FOUND = re.compile(
    r"CMake Error.*\s+(Could (NOT|not) find|By not providing)|"
    r"(cannot|unable to) find (library )?-l|"
    r"fatal error: .*(No such file|not found)"
)
NAME_IT = (
    "a pinned toolchain ignores this machine's headers and libraries: add a recipe to `needs`, "
    "or name their directory in the package's options, as CMAKE_PREFIX_PATH"
)


def isolate(toolchain: Toolchain, host: HostToolchain) -> Toolchain:
    """Set the environment and search paths. The toolchain file limits CMake's searches."""
    if not (files := host.pinned):
        return toolchain
    env = {"PKG_CONFIG_LIBDIR": str(files.sysroot / "usr/lib64/pkgconfig")}
    return replace(
        toolchain,
        env={**toolchain.env, **env},
        unset=tuple(dict.fromkeys([*toolchain.unset, *_LEAKS])),
        bin_dirs=(*toolchain.bin_dirs, files.prefix / PLAIN_NAMES),
        library_dirs=(*toolchain.library_dirs, files.runtime_dir),
    )


def blame(toolchain: Toolchain, log: str) -> str:
    """Explain a failure for want of something that the machine may well have."""
    return NAME_IT if toolchain.host and toolchain.host.pinned and _NOT_FOUND.search(log) else ""
