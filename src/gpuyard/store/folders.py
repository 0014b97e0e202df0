"""Lay the store out on disk, and keep it consistent with locks and renames."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from gpuyard import vendors
from gpuyard.errors import FetchError
from gpuyard.files import file_lock, listing, remove

FORMAT = 1
MANIFEST = ".gpuyard-manifest.json"

_ARCHIVE, _TREE, _PREFIX = "[0-9a-f]{64}", "[0-9a-f]{32}", ".+-.+-[0-9a-f]{16}"
_VENDOR = f"({'|'.join(vendors.NAMES)})"
# The names that gpuyard gives, by subfolder. An entry with another name is the user's.
_OWN_NAMES = {
    "archives": _ARCHIVE,
    "partial": _ARCHIVE,
    "trees": _TREE,
    "prefixes": _PREFIX,
    "sites": _PREFIX,
    "locks": f"{_ARCHIVE}|{_TREE}|{_PREFIX}",
    "staging": rf"({_ARCHIVE}|{_TREE}|{_PREFIX})(\.old|\.spool)?",  # .spool: of older stores
    "toolchains": rf"{_VENDOR}(-.+)?-[0-9a-f]{{12,}}|\.detect-\w{{8}}",
    "conan": rf"(shard-\d+-)?{_VENDOR}-.+|.+-sources-[0-9a-f]{{16}}",
}


def own_entries(folder: Path) -> list[Path]:
    """List what gpuyard made in a subfolder of the store. Nothing else is checked or removed."""
    named = (path for path in listing(folder) if re.fullmatch(_OWN_NAMES[folder.name], path.name))
    return [path for path in named if not path.is_symlink()]


class Folders:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.archives = home / "archives"  # verified files, by sha256
        self.kept = home / "kept"  # an empty file for each archive that `gc` must spare
        self.partial = home / "partial"  # downloads that a later run resumes
        self.trees = home / "trees"  # each archive, unpacked once
        self.prefixes = home / "prefixes"  # trees merged by hard links
        self.sites = home / "sites"  # what pip has installed
        self.staging = home / "staging"
        self.locks = home / "locks"
        self.format_file = home / "store-format"

    def check_format(self) -> None:
        try:
            written = self.format_file.read_text(errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return
        if written not in ("", str(FORMAT)):
            raise FetchError(
                f"the store {self.home} has format {written[:20]}, and this gpuyard reads {FORMAT}",
                "upgrade gpuyard, or set GPUYARD_HOME to another folder",
            )

    @contextmanager
    def writing(self, on_wait: Callable[[], None], *, alone: bool = False) -> Iterator[None]:
        """Lock the store: shared for a fetch, exclusive (`alone`) for `gc` and repairs."""
        with self.disk_errors():
            for folder in (
                self.archives,
                self.partial,
                self.trees,
                self.prefixes,
                self.staging,
                self.locks,
            ):
                folder.mkdir(parents=True, exist_ok=True)
            if not self.format_file.exists():
                self.format_file.write_text(f"{FORMAT}\n")
            with file_lock(self.home / "store-lock", on_wait, shared=not alone):
                yield

    @contextmanager
    def staged(self, destination: Path) -> Iterator[Path]:
        """Yield an empty folder that then becomes `destination`. The caller holds its lock."""
        staging = self.staging / destination.name
        remove(staging)  # left by a killed process
        staging.mkdir()
        try:
            yield staging
            self.discard(destination)
            staging.rename(destination)
        finally:
            remove(staging)

    def discard(self, path: Path) -> None:
        """Move aside first, so that an interrupted removal leaves nothing that looks whole."""
        if os.path.lexists(path):
            aside = self.staging / f"{sha256(os.fsencode(path.name)).hexdigest()}.old"
            self.staging.mkdir(exist_ok=True)
            remove(aside)
            remove(Path(shutil.move(path, aside)))

    @contextmanager
    def disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise FetchError(
                    f"the disk of the store {self.home} is full ({error.strerror})",
                    "free space with `gpuyard gc`, or set GPUYARD_HOME to a larger disk",
                ) from error
            raise FetchError(
                f"cannot write to the store: {error.filename or self.home}: "
                f"{error.strerror or error}",
                "set GPUYARD_HOME to a folder that you may write to",
            ) from error
