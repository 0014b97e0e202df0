"""Say which host compilers and C libraries each CUDA accepts."""

import re
from pathlib import Path

from gpuyard.model.versions import Version
from gpuyard.toolchain.host import HostLimits

_OLDEST = {"gcc": 6, "clang": 7}
# The newest GCC and clang, as in each release's crt/host_config.h.
_NEWEST: dict[Version, tuple[int, ...]] = {
    (12, 0): (12, 14),
    (12, 1): (12, 15),
    (12, 2): (12, 16),
    (12, 3): (12, 16),
    (12, 4): (13, 17),
    (12, 5): (13, 17),
    (12, 6): (13, 18),
    (12, 8): (14, 19),
    (12, 9): (14, 19),
    (13, 0): (15, 20),
    (13, 1): (15, 21),
    (13, 2): (15, 21),
    (13, 3): (15, 21),
    (13, 4): (16, 22),
    (13, 5): (16, 22),
}
_GUARDS = {"gcc": r"__GNUC__ > (\d+)", "clang": r"__clang_major__ >= (\d+)"}
# The glibc that came to declare a function as noexcept, and the first CUDA that agrees.
_GLIBC_CLASHES = [((2, 41), "cospi", (13, 0)), ((2, 42), "rsqrt", (13, 2))]


def limits_of_release(release: Version) -> HostLimits:
    """Look up the limits before anything is fetched. An unknown release has none until then."""
    newest = dict(zip(_OLDEST, _NEWEST.get(release, ()), strict=False))
    return _limits(newest, [name for _, name, fixed in _GLIBC_CLASHES if release < fixed])


def limits_of_toolkit(root: Path) -> HostLimits:
    """Read the limits from the headers, so that a toolkit which its owner patched is accepted."""
    guards, math = (
        path.read_text(errors="replace") if path.exists() else ""
        for path in (root / "include/crt/host_config.h", root / "include/crt/math_functions.h")
    )
    newest = {
        family: max(map(int, found)) - (">=" in pattern)
        for family, pattern in _GUARDS.items()
        if (found := re.findall(pattern, guards))
    }
    return _limits(newest, [name for _, name, _ in _GLIBC_CLASHES if f" {name}(double x);" in math])


def _limits(newest: dict[str, int], clashing: list[str]) -> HostLimits:
    clashes = (
        (glibc, f"their declarations of {name} clash until cuda-{fixed[0]}.{fixed[1]}")
        for glibc, name, fixed in _GLIBC_CLASHES
        if name in clashing
    )
    compilers = {family: range(_OLDEST[family], last + 1) for family, last in newest.items()}
    return HostLimits(compilers, next(clashes, None))
