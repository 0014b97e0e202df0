"""Notice when a build's disk is full."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuyard.errors import BuildError

_NEARLY_FULL = 1 << 20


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
            error.hint = f"the disk of {folder} is full: make room there"
        elif os.strerror(errno.ENOSPC) in error.message:  # a compiler removes its files as it fails
            error.hint = (
                f"the disk of {tempfile.gettempdir()}, or else of {folder}, is full: "
                "make room, or set TMPDIR to a folder that has some"
            )
        raise


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
