"""Find paths of the build machine in what is about to be shipped."""

import mmap
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuyard.errors import AuditError
from gpuyard.events import Reporter
from gpuyard.model.packages import Package
from gpuyard.store.manifest import walk

_DOCUMENTATION = re.compile(r"(^|/)(share/(doc|info|man|licenses)|[^/]+\.dist-info)/")
_COMMENT = re.compile(rb"\s*(#(?!!|\s*(define|include))|//|/?\*)")
_MOST_LINES = 20


def machine_folders(root: Path, home: Path, packages: Iterable[Package]) -> list[Path]:
    environment = [Path(sys.prefix)] if sys.prefix != sys.base_prefix else []
    folders = [root, home, *environment, *(package.source for package in packages)]
    return list(dict.fromkeys([*folders, *(folder.resolve() for folder in folders)]))


def refuse_leaks(tree: Path, folders: Iterable[Path], prefix: Path, reporter: Reporter) -> None:
    """Binaries' search paths are set right before this, so it checks the rest."""
    choices = b"|".join(re.escape(os.fsencode(folder)) for folder in folders)
    mention = re.compile(rb"(?:(?<![\w.})/-])|(?<=-[IL])|(?<=://))(%s)(?![\w.-])" % choices)
    # A header's path gets there by way of __FILE__.
    compiled_in = re.compile(re.escape(os.fsencode(prefix)) + rb"(?!/include/)")
    leaks: list[str] = []
    for name, entry in walk(tree):
        path = tree / name
        if entry.is_symlink():
            if mention.match(os.fsencode(path.readlink())):
                leaks.append(f"{name} is a symlink to {path.readlink()}")
        elif entry.is_file() and entry.stat().st_size and not _DOCUMENTATION.search(name):
            if _is_text(path):
                leaks += (f"{name}:{line}" for line in _lines_with(mention, path))
                continue
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if compiled_in.search(data):
                    reporter.warn(f"{name} holds the path {prefix}, which other machines lack")
    if leaks:
        raise AuditError(
            "\n       ".join(["paths of this machine remain:", *leaks[:_MOST_LINES]]),
            "link imported targets, not files, and install relative paths",
        )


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
