"""Lock or remove a cell's directory, and notice when its disk is full."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gpuyard import vendors
from gpuyard.builder.state import FILE_NAME
from gpuyard.editors.links import TOOLCHAIN_LINK
from gpuyard.events import Reporter
from gpuyard.files import file_lock, listing, remove

_LOCK = ".lock"
_CELL_NAME = re.compile(f"({'|'.join(vendors.NAMES)})-.+")


@contextmanager
def locked(folder: Path, reporter: Reporter) -> Iterator[None]:
    """Create a cell's directory, and keep other commands out of it."""
    waiting = partial(reporter.note, f"waiting for another build or test run in {folder}")
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with (lock := folder / _LOCK).open("ab") as first, file_lock(lock, waiting):
            if os.fstat(first.fileno()).st_nlink:  # otherwise `clean` has removed it meanwhile
                if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
                    ignore.write_text("*\n")
                yield
                return


def remove_cells(build: Path, backends: Sequence[str] | None, reporter: Reporter) -> list[Path]:
    """Remove the backends' cells, or all. Whatever else lies in `build` is the user's."""
    starts = ("",) if backends is None else tuple(f"{name}-" for name in backends)
    cells = [each for each in listing(build) if each.name.startswith(starts) and _is_cell(each)]
    for folder in cells:
        with locked(folder, reporter):
            # The records go first, so that nothing trusts what an interrupted run leaves.
            for path in [build / ".no-op", *folder.glob(f"*/*/{FILE_NAME}")]:
                remove(path)
            remove_contents(folder)
            remove(folder / _LOCK)
            with suppress(OSError):  # it may be a link or a mount point, or in use again
                folder.rmdir()
    return cells


def remove_contents(folder: Path) -> None:
    """Empty a cell's directory, but for its lock."""
    for path in listing(folder):
        if path.name != _LOCK:
            remove(path)


def _is_cell(folder: Path) -> bool:
    named = _CELL_NAME.fullmatch(folder.name)
    return bool(named) and any(os.path.lexists(folder / name) for name in (_LOCK, TOOLCHAIN_LINK))


def process_mark(build_folder: Path) -> str:
    """Name the environment variable by which the next build finds what a killed one left."""
    return f"GPUYARD_BUILDING_{hashlib.sha256(bytes(build_folder)).hexdigest()[:16]}"
