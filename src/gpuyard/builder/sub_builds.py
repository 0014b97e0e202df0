"""Bring the cell's toolchain and architectures to a package and to the builds nested in it."""

import hashlib
import os
import shlex
import sys
from pathlib import Path

from gpuyard.builder import ninja
from gpuyard.builder.context import CellContext
from gpuyard.files import remove, write_atomically
from gpuyard.model.archs import cmake_variables
from gpuyard.model.packages import Package
from gpuyard.toolchain.templating import render

# Also an environment variable, which is how it reaches every CMake that the build starts.
TOOLCHAIN_FILE = "CMAKE_TOOLCHAIN_FILE"
_TEMPLATE = Path(__file__).with_name("templates") / "force-archs.cmake.j2"


def package_toolchain(context: CellContext, package: Package) -> Path:
    """Return the cell's toolchain file or, for `force_archs`, one that adds to it."""
    archs = context.cell.archs
    if not (package.force_archs and archs):
        return context.files.toolchain_file
    retarget = [sys.executable, "-P", "-m", f"{__package__}.retarget", ",".join(map(str, archs))]
    text = render(
        _TEMPLATE,
        toolchain_file=context.files.toolchain_file,
        variables=cmake_variables(archs),
        language=context.toolchain.language,
        launcher=shlex.join(retarget),
    )
    path = context.folder / f"force-archs-{hashlib.sha256(text.encode()).hexdigest()[:12]}.cmake"
    if not path.exists():
        write_atomically(path, text)
    return path


def reset_sub_builds(folder: Path, toolchain_file: Path) -> None:
    """If the package's toolchain file has changed, make its sub-builds configure from scratch."""
    cache = folder / "CMakeCache.txt"
    if cache.is_file() and b"=%s\n" % os.fsencode(toolchain_file) in cache.read_bytes():
        return
    ninja.forget(folder, {name for name in ninja.read_log(folder) if name.endswith("-configure")})
    for nested in list(folder.glob("*/**/CMakeCache.txt")):
        if not nested.parent.name.endswith("-subbuild"):  # FetchContent's, which only downloads
            for findings in list(nested.parent.glob("CMakeFiles/*/CMakeSystem.cmake")):
                remove(findings.parent)
            nested.unlink()
