"""Locate CMake and Ninja, from their wheels and never from PATH."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import ninja


@cache
def cmake_program(name: str = "cmake") -> Path:
    """Return the binary itself, not the wheel's Python launcher. `name` may also be ctest."""
    # Found, not imported: on import, the wheel reads the list of its thousands of files.
    wheel = find_spec("cmake")
    assert wheel and wheel.origin
    return Path(wheel.origin).resolve().parent / "data" / "bin" / name


def ninja_program() -> Path:
    return Path(ninja.BIN_DIR) / "ninja"
