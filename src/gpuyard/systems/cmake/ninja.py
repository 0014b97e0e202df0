"""Ask Ninja what a build read and made, and edit the log by which it decides what to run."""

import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuyard import process
from gpuyard.execution.trace import Timing
from gpuyard.files import write_atomically
from gpuyard.toolchain.programs import ninja_program

_LOG = ".ninja_log"
_LOG_ENTRY = re.compile(r"^(\d+)\t(\d+)\t(\d+)\t([^\t\n]+)\t(\w+)\n", re.MULTILINE)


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


def declared_inputs(build_folder: Path) -> set[str]:
    """List the sources, objects and libraries that the default target's rules name."""
    paths = set(_inputs(build_folder, "all"))
    paths -= {"", "."}  # CMake names the build folder itself as a placeholder
    return {absolute(build_folder, path) for path in paths}


def prerequisites_of_objects(build_folder: Path) -> list[str]:
    """List what must be made before some source can be compiled, such as generated headers."""
    objects = [name for name in _inputs(build_folder, "all") if name.endswith(".o")]
    batches = (objects[start : start + 1000] for start in range(0, len(objects), 1000))
    needed = {name for batch in batches for name in _inputs(build_folder, *batch)}
    rules = _rules(build_folder)
    return sorted(name for name in needed if rules.get(name) == "CUSTOM_COMMAND")


def _inputs(build_folder: Path, *targets: str) -> list[str]:
    return _ask(build_folder, "-t", "inputs", "-0", "-E", *targets).split("\0")


def _rules(build_folder: Path) -> dict[str, str]:
    """Map each output to the rule that makes it."""
    lines = _ask(build_folder, "-t", "targets", "all").splitlines()
    return dict(line.rpartition(": ")[::2] for line in lines)


def absolute(build_folder: Path, path: str) -> str:
    return path if path.startswith("/") else f"{build_folder}/{path}"


def dead_outputs(build_folder: Path) -> set[str]:
    """List the outputs in the log that no rule makes any more."""
    logged = set(read_log(build_folder))
    rules = _rules(build_folder) if logged else {}
    return logged - {name for name, rule in rules.items() if rule != "phony"} if rules else set()


def compiled_sources(build_folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """List each source that is still part of the build, with the files opened for it."""
    database = build_folder / "compile_commands.json"
    commands = json.loads(database.read_bytes()) if database.exists() else []
    sources = {build_folder / entry["output"]: Path(entry["file"]) for entry in commands}
    for output, files in opened_files(build_folder).items():
        if source := sources.get(build_folder / output):
            yield source, [build_folder / file for file in files]


def can_read_rules(build_folder: Path) -> bool:
    return bool(_ask(build_folder, "-t", "rules"))


def has_work(build_folder: Path) -> bool:
    return "no work to do" not in _ask(build_folder, "-n")


def messages(output: str) -> list[str]:
    """Return what the commands printed, without Ninja's own lines."""
    return [line for line in output.splitlines() if not re.match(r"\[\d+/\d+\] |ninja: ", line)]


def read_log(build_folder: Path) -> dict[str, int]:
    """Return the time at which each output was last made."""
    return {output: int(time) for _, _, time, output, _ in _log_entries(build_folder)}


def forget(build_folder: Path, outputs: Collection[str]) -> None:
    """Take outputs out of the log, so that Ninja makes them again."""
    if outputs and (log := build_folder / _LOG).exists():
        heading = os.fsdecode(log.read_bytes()).partition("\n")[0]
        kept = ["\t".join(entry) for entry in _log_entries(build_folder) if entry[3] not in outputs]
        write_atomically(log, os.fsencode("\n".join([heading, *kept, ""])))


def command_timings(build_folder: Path, started: float) -> list[Timing]:
    """Read the commands of one run of Ninja from its log."""
    timings = {}
    for start, end, written_ns, output, command in _log_entries(build_folder):
        if int(written_ns) >= (started - 0.02) * 1e9:  # file times tick more coarsely
            times = (started + int(start) / 1000, started + int(end) / 1000)
            timings[command] = Timing(output, build_folder.name, *times)
    return list(timings.values())


def _log_entries(build_folder: Path) -> list[tuple[str, str, str, str, str]]:
    """Leave out a line that a full disk has cut short."""
    log = build_folder / _LOG
    return _LOG_ENTRY.findall(os.fsdecode(log.read_bytes())) if log.exists() else []
