"""Ask Ninja what a finished build read, and how long its commands took."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from gpuyard import process
from gpuyard.builder.trace import Timing
from gpuyard.toolchain.programs import ninja_program


def _ask(build_folder: Path, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    return process.run([ninja_program(), *arguments], cwd=build_folder, env=env).stdout


def opened_files(build_folder: Path) -> dict[str, list[str]]:
    """List what the compiler opened for each object: the source, then headers."""
    opened = {}
    for record in filter(None, _ask(build_folder, "-t", "deps").split("\n\n")):
        heading, *files = record.split("\n    ")
        opened[heading.rpartition(": #deps")[0]] = files
    return opened


def input_files(build_folder: Path) -> set[str]:
    """List sources, headers, objects and libraries, as absolute paths."""
    opened = (path for files in opened_files(build_folder).values() for path in files)
    paths = {*_ask(build_folder, "-t", "inputs", "-0", "-E", "all").split("\0"), *opened}
    paths -= {"", "."}  # CMake names the build folder itself as a placeholder
    return {path if path[0] == "/" else f"{build_folder}/{path}" for path in paths}


def compiled_sources(build_folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """List each source that is still part of the build, with the files opened for it."""
    database = build_folder / "compile_commands.json"
    commands = json.loads(database.read_bytes()) if database.exists() else []
    sources = {build_folder / entry["output"]: Path(entry["file"]) for entry in commands}
    for output, files in opened_files(build_folder).items():
        if source := sources.get(build_folder / output):
            yield source, [build_folder / file for file in files]


def has_work(build_folder: Path) -> bool:
    return "no work to do" not in _ask(build_folder, "-n")


def command_timings(build_folder: Path, started: float) -> list[Timing]:
    """Read the commands of one run of Ninja from its log."""
    log = build_folder / ".ninja_log"
    timings = {}
    for line in log.read_text(errors="replace").splitlines()[1:] if log.exists() else []:
        start, end, written_ns, output, command = line.split("\t")
        if int(written_ns) >= (started - 0.02) * 1e9:  # file times tick more coarsely
            times = (started + int(start) / 1000, started + int(end) / 1000)
            timings[command] = Timing(output, build_folder.name, *times)
    return list(timings.values())
