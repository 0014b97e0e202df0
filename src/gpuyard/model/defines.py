"""Parse the CMake variables that `-D` sets for one run."""

import re
from collections.abc import Iterable

from gpuyard.errors import ConfigError
from gpuyard.model.config import Options

_DEFINE = re.compile(r"([\w./+][\w./+-]*)(?::[A-Za-z]+)?=(.*)", re.DOTALL)
# The cell decides these, and its directory is named after some of them.
_OF_THE_CELL = {
    r"CMAKE_BUILD_TYPE": "use --build-type",
    r"CMAKE_\w+_ARCHITECTURES": "use --archs",
    r"CMAKE_INSTALL_PREFIX": "copy the cell's prefix, which `--json` names",
    r"CMAKE_(TOOLCHAIN_FILE|\w+_COMPILER)": "set the backend's host_compiler",
    r"CMAKE_MAKE_PROGRAM": "leave it out: every build uses gpuyard's own Ninja",
}


def parse_defines(words: Iterable[str]) -> Options:
    """Take KEY=VALUE, or CMake's KEY:TYPE=VALUE. The last value of a key wins."""
    defines: Options = {}
    for word in words:
        if not (match := _DEFINE.fullmatch(word)):
            raise ConfigError(f'-D: "{word}" is not KEY=VALUE', "write it as -D USE_FOO=ON")
        name, defines[name] = match.groups()
        require_not_of_the_cell(name, "-D")
    return defines


def require_not_of_the_cell(name: str, place: str) -> None:
    """Refuse a CMake variable that the cell decides."""
    for pattern, hint in _OF_THE_CELL.items():
        if re.fullmatch(pattern, name):
            raise ConfigError(f"{place}: the cell decides {name}", hint)
