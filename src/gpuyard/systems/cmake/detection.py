"""Let CMake examine the compilers once for each toolchain, not once for each package.

With nvcc that takes seconds, and is most of the time of a package whose objects are cached.
"""

import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import requiring_room
from gpuyard.execution.sandbox import Access
from gpuyard.model.archs import cmake_variables
from gpuyard.model.packages import Package
from gpuyard.noop import signature
from gpuyard.systems.cmake import commands
from gpuyard.toolchain.programs import cmake_program
from gpuyard.toolchain.templating import render

_TEMPLATE = commands.TEMPLATES / "detect.cmake.j2"
# The cache entries that only the examination makes.
_ENTRY = re.compile(
    r"^(CMAKE_(?!MAKE_PROGRAM|TOOLCHAIN_FILE|\w+_COMPILER:)\w+(?=:FILEPATH)"
    r"|CMAKE_(?:EXECUTABLE_FORMAT|HAVE_\w*PTHREAD\w*|PLATFORM_INFO_INITIALIZED))"
    r":(\w+)=(.*)$",
    re.MULTILINE,
)
_locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def reuse_detection(
    context: CellContext, build_folder: Path, package: Package | None = None
) -> dict[str, tuple[str, str]]:
    """Put the findings into a new build folder, and return the cache entries that go with them."""
    findings = _findings_folder(context, package)
    with _locks[findings]:
        if not findings.exists():
            if not os.access(findings.parent, os.W_OK):
                return {}
            _detect(context, findings, package)
    with suppress(OSError):  # the store may be read-only
        os.utime(findings)  # `gc` goes by the last use
    for file in findings.glob("CMakeFiles/*/CMake*Compiler.cmake"):
        copy = build_folder / file.relative_to(findings)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    entries = _ENTRY.findall((findings / "CMakeCache.txt").read_text())
    return {name: (kind, value) for name, kind, value in entries}


def _findings_folder(context: CellContext, package: Package | None) -> Path:
    """Name the findings' directory. They do not depend on the architectures or the build type."""
    toolchain, environment = context.toolchain, context.environment(package)
    programs = [*map(str, toolchain.compilers.values()), str(cmake_program())]
    key = (environment.identity, environment.places, programs, list(map(signature, programs)))
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    return context.files.folder.with_name(f"{context.cell.backend.name}-compilers-{digest}")


def _detect(context: CellContext, findings: Path, package: Package | None) -> None:
    toolchain = context.toolchain
    with tempfile.TemporaryDirectory(dir=findings.parent, prefix=".detect-") as scratch:
        source, build = Path(scratch), Path(scratch, "build")
        (source / "CMakeLists.txt").write_text(render(_TEMPLATE, languages=toolchain.compilers))
        variables = cmake_variables(context.cell.archs[:1]) | commands.toolchain_variables(context)
        argv = commands.configure(source, build, variables)
        with requiring_room(build):
            log, access = context.log("compilers"), Access(writes=[source])
            context.run("checking the compilers", argv, log=log, package=package, access=access)
        try:
            build.rename(findings)
        except OSError:
            if not findings.exists():  # otherwise another process was quicker
                raise
