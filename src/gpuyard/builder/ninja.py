"""Ask Ninja what a finished build read, and how long its commands took."""

import os
import subprocess
from pathlib import Path

from gpuyard.builder.process import Span
from gpuyard.toolchain.programs import ninja_program

_MOST_TARGETS = 500  # they go on one command line


def _ask(build_folder: Path, *arguments: str) -> str:
    command = [str(ninja_program()), *arguments]
    env = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    done = subprocess.run(command, cwd=build_folder, env=env, capture_output=True, check=False)
    return os.fsdecode(done.stdout)


def opened_files(build_folder: Path) -> dict[str, list[str]]:
    """For each object, what the compiler's dependency file listed: the source, then headers."""
    opened = {}
    for record in filter(None, _ask(build_folder, "-t", "deps").split("\n\n")):
        heading, *files = record.split("\n    ")
        opened[heading.rpartition(": #deps")[0]] = files
    return opened


def input_files(build_folder: Path) -> set[str]:
    """Sources, headers, objects and libraries, as absolute paths."""
    opened = (path for files in opened_files(build_folder).values() for path in files)
    paths = {*_declared_inputs(build_folder), *opened}
    paths -= {"", "."}  # CMake names the build folder itself as a placeholder
    return {path if path[0] == "/" else f"{build_folder}/{path}" for path in paths}


def device_objects(build_folder: Path) -> list[str]:
    """The objects of the default target that come from CUDA or HIP sources."""
    objects = [path for path in _declared_inputs(build_folder) if "CMakeFiles/" in path]
    return [path for path in objects if path.endswith((".cu.o", ".hip.o"))][:_MOST_TARGETS]


def _declared_inputs(build_folder: Path) -> list[str]:
    return _ask(build_folder, "-t", "inputs", "-0", "-E", "all").split("\0")


def has_work(build_folder: Path) -> bool:
    return "no work to do" not in _ask(build_folder, "-n")


def command_spans(build_folder: Path, run: Span) -> list[Span]:
    """The commands of one run of Ninja, from its log."""
    log = build_folder / ".ninja_log"
    spans = {}
    for line in log.read_text(errors="replace").splitlines()[1:] if log.exists() else []:
        start, end, written_ns, output, command = line.split("\t")
        if int(written_ns) >= (run.start - 0.02) * 1e9:  # file times tick more coarsely
            times = (run.start + int(start) / 1000, run.start + int(end) / 1000)
            spans[command] = Span(output, build_folder.name, *times)
    return list(spans.values())
