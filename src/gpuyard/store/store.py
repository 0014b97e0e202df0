"""The store's front door. Light to import: a fetch with nothing to do ends here."""

import fcntl
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuyard.events import Reporter
from gpuyard.model.paths import user_path
from gpuyard.model.rows import Row
from gpuyard.store.folders import MANIFEST, Folders
from gpuyard.store.keys import folder_in_place, prefix_name
from gpuyard.store.request import PrefixRequest

Mirrors = Mapping[str, str | Sequence[str]]


class Store:
    """While this object lives, `gc` spares every prefix that it has handed out."""

    def __init__(
        self,
        home: Path,
        *,
        mirrors: Mirrors | None = None,
        offline: bool = False,
        reporter: Reporter | None = None,
    ) -> None:
        self.home = home
        self.mirrors = mirrors or {}
        self.offline = offline or _switched_on("GPUYARD_OFFLINE")
        self.reporter = reporter or Reporter()
        self.folders = Folders(home)
        self.folders.check_format()
        self._held: dict[Path, int] = {}
        self._holding = threading.Lock()  # cells ask side by side
        weakref.finalize(self, _release, self._held)

    def find(self, request: PrefixRequest) -> Path | None:
        """The request's prefix, if it is there already."""
        if folder := folder_in_place(request):
            return folder
        prefix = self.folders.prefixes / prefix_name(request)
        return prefix if self._hold(prefix / MANIFEST) else None

    def fetch(self, requests: Sequence[PrefixRequest]) -> list[Path]:
        """One prefix for each request; what is missing is downloaded in parallel."""
        found = [self.find(request) for request in requests]
        missing = [request for request, path in zip(requests, found, strict=True) if not path]
        if not missing:
            return [path for path in found if path]

        from gpuyard.store.fetching import fetching

        with fetching(self) as fetcher:
            made = fetcher.prefixes(missing)
            for prefix in made:
                self._hold(prefix / MANIFEST)
        return [path or made.pop(0) for path in found]

    def archives(self, rows: Sequence[Row]) -> list[Path]:
        """One verified file for each row, not unpacked. A stored one is named by its sha256."""
        if not rows:
            return []

        from gpuyard.store.fetching import fetching

        with fetching(self) as fetcher:
            return fetcher.archives(rows)

    def has_archive(self, row: Row) -> bool:
        """A quick look, which does not read the file."""
        return (Path(row.path) if row.path else self.folders.archives / row.sha256).is_file()

    def adopt(self, files: Sequence[str], rows: Sequence[Row]) -> None:
        """Take in files that were downloaded by hand. Each must be one of the rows'."""
        from gpuyard.store.download.sources import adopted_row
        from gpuyard.store.fetching import fetching

        local = [adopted_row(user_path(file), rows) for file in files]
        with fetching(self) as fetcher:
            fetcher.archives(local)

    def _hold(self, manifest: Path) -> bool:
        """Note the use, and keep a shared lock that only `gc` ever contends for."""
        try:
            descriptor = os.open(manifest, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return False
        with suppress(OSError):  # a read-only store still serves what it has
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(descriptor)
        with self._holding:
            if manifest in self._held:
                os.close(self._held[manifest])
            self._held[manifest] = descriptor
        return manifest.exists()  # gc may have taken it before the lock was ours


def _switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def _release(held: dict[Path, int]) -> None:
    for descriptor in held.values():
        os.close(descriptor)
