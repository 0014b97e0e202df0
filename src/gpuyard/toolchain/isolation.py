"""Keep the machine's headers and libraries out of a build with a pinned host toolchain."""

import re

from gpuyard.toolchain.host import PinnedFiles
from gpuyard.toolchain.protocol import Toolchain

# Through these, a build by hand after `env` would find the machine's files.
LEAKS = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "CLANG_NO_DEFAULT_CONFIG"),
    *("CMAKE_INCLUDE_PATH", "CMAKE_LIBRARY_PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH"),
)
_NOT_FOUND = re.compile(
    r"CMake Error.*\s+(Could (NOT|not) find|By not providing)|"
    r"(cannot|unable to) find (library )?-l|"
    r"fatal error: .*(No such file|not found)"
)
_NAME_IT = (
    "a pinned toolchain ignores this machine's headers and libraries: add a recipe to `needs`, "
    "or add [external.NAME] with their folder as `path`, and NAME to the package's `libs`"
)


def variables(pinned: PinnedFiles | None) -> dict[str, str]:
    """Limit pkg-config's searches. The toolchain file limits CMake's."""
    return {"PKG_CONFIG_LIBDIR": str(pinned.sysroot / "usr/lib64/pkgconfig")} if pinned else {}


def blame(toolchain: Toolchain, log: str) -> str:
    """Explain a failure for want of something that the machine may well have."""
    return _NAME_IT if toolchain.host.pinned and _NOT_FOUND.search(log) else ""
