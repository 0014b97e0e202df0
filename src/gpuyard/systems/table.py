"""The table of build systems. A new one is a folder beside this file, and a row here."""

from pathlib import Path

from gpuyard.systems.cmake.system import CMake
from gpuyard.systems.protocol import BuildSystem

SYSTEMS: dict[str, type[BuildSystem]] = {"cmake": CMake}


def system_of(source: Path) -> type[BuildSystem] | None:
    """Return the first build system whose project file is in a directory."""
    return next((it for it in SYSTEMS.values() if (source / it.PROJECT_FILE).is_file()), None)
