"""Lock a cell's directory, and notice when its disk is full."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gpuyard.errors import BuildError
from gpuyard.events import Reporter
from gpuyard.files import file_lock

_LOCK = ".lock"
_NEARLY_FULL = 1 << 20


@contextmanager
def locked(folder: Path, reporter: Reporter) -> Iterator[None]:
    """Create a cell's directory, and keep other commands out of it."""
    waiting = partial(reporter.note, f"waiting for another build or test run in {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / _LOCK, waiting):
        if _size(ignore := folder / ".gitignore") == 0:
            ignore.write_text("*\n")
        yield


def process_mark(build_folder: Path) -> str:
    """Name the environment variable by which the next build finds what a killed one left."""
    return f"GPUYARD_BUILDING_{hashlib.sha256(bytes(build_folder)).hexdigest()[:16]}"


@contextmanager
def requiring_room(build_folder: Path) -> Iterator[None]:
    """Fail if a run of CMake may have met a full disk: it then cuts files short, and exits with 0.

    Replacing the old files frees their space, so the disk need not be quite full afterwards.
    """
    manifest = build_folder / "build.ninja"
    free, size = shutil.disk_usage(build_folder).free, _size(manifest)
    yield
    free, size = min(free, shutil.disk_usage(build_folder).free), max(size, _size(manifest))
    if free < (64 << 10) + 4 * size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(build_folder))


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """A failed write has no path, and a failed command may not even have left its message."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            error.filename = error.filename or str(folder)
        raise
    except BuildError as error:
        if shutil.disk_usage(folder).free < _NEARLY_FULL:
            error.hint = f"the disk of {folder} is full; {error.hint}"
        raise


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
