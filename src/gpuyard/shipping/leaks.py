"""Find paths of the build machine in what is about to be shipped."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuyard.audit.binary import is_binary
from gpuyard.elf import archive, reader
from gpuyard.elf.reader import Elf, open_view
from gpuyard.errors import AuditError
from gpuyard.events import Reporter
from gpuyard.model.packages import Package
from gpuyard.store.manifest import walk

_DOCUMENTATION = re.compile(r"(^|/)(share/(doc|info|man|licenses)|[^/]+\.dist-info)/")
_COMMENT = re.compile(rb"\s*(#(?!!|\s*(define|include))|//|/?\*)")
_MOST_LINES = 20
# The names that __FILE__, sanitizers and coverage leave in a binary.
_SOURCE = re.compile(
    r"\.([ch](c|h|pp|xx|\+\+)?|cuh|in[cl]|[it]pp|tcc|def|f(90)?|rs|pyx|gcda)(?![\w./])",
    re.IGNORECASE,
)
_DEVICE_SOURCE = re.compile(r"[^/]+\.(cu|hip)(?![\w./])")


def machine_folders(root: Path, home: Path, packages: Iterable[Package]) -> list[Path]:
    environment = [Path(sys.prefix)] if sys.prefix != sys.base_prefix else []
    folders = [root, home, *environment, *(package.source for package in packages)]
    return list(dict.fromkeys([*folders, *(folder.resolve() for folder in folders)]))


def refuse_leaks(tree: Path, folders: Iterable[Path], prefix: Path, reporter: Reporter) -> None:
    """Check all but binaries, whose data is checked earlier and whose search paths are set."""
    choices = b"|".join(re.escape(os.fsencode(folder)) for folder in folders)
    mention = re.compile(rb"(?:(?<![\w.})/-])|(?<=-[IL])|(?<=://))(%s)(?![\w.-])" % choices)
    leaks: list[str] = []
    for name, entry in walk(tree):
        path = tree / name
        if entry.is_symlink():
            if mention.match(os.fsencode(path.readlink())):
                leaks.append(f"{name} is a symlink to {path.readlink()}")
        elif entry.is_file() and entry.stat().st_size and not _DOCUMENTATION.search(name):
            if _is_text(path):
                leaks += (f"{name}:{line}" for line in _lines_with(mention, path))
            elif not is_binary(path):
                with open_view(path) as view:
                    is_named = view.contains(os.fsencode(prefix))
                if is_named:
                    reporter.warn(f"{name} holds the path {prefix}, which other machines lack")
    if leaks:
        raise AuditError(
            "\n       ".join(["paths of this machine remain:", *leaks[:_MOST_LINES]]),
            "link imported targets, not files, and install relative paths",
        )


def compiled_in_paths(binary: Path, folders: Iterable[Path], commands: Sequence[str]) -> set[str]:
    """List the paths below `folders` in a binary's data, apart from those of its own sources."""
    spellings = {os.fsencode(it) for folder in folders for it in (folder, folder.resolve())}
    choices = b"|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    mention = re.compile(rb"(?:%s)(?![\w.-])[^\0\n\"':;]*" % choices)
    found = set()
    with open_view(binary) as view:
        for member in archive.members(view) if view.startswith(archive.MAGIC) else [view]:
            is_elf = member.startswith(reader.MAGIC)
            for section in Elf(member).sections(".rodata", ".data") if is_elf else ():
                data = section.head(section.size)
                for match in mention.finditer(data):
                    before = data[max(0, match.start() - 2) : match.start()]
                    if not re.fullmatch(rb"[\w/]\w", before):  # the end of another path
                        found.add(os.fsdecode(match[0]))
    return {path for path in found if not _is_compiled(path, commands)}


def _is_compiled(path: str, commands: Sequence[str]) -> bool:
    if kernel := _DEVICE_SOURCE.search(path):  # or else it is compiled as the program runs
        return any(kernel[0] in command for command in commands)
    return bool(_SOURCE.search(path)) or ("/include/" in path and os.path.isfile(path))  # noqa: PTH113


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(8192)
    return b"\0" not in head and not head.startswith(b"!<arch>")


def _lines_with(mention: re.Pattern[bytes], path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if (found := mention.search(line)) and not _COMMENT.match(line):
                shown = line[max(0, found.start() - 40) : found.end() + 80]
                yield f"{number}: {shown.decode(errors='replace').strip()}"
