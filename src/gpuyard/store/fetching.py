"""Turn rows into archives, trees and prefixes, each made once under its own lock."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from gpuyard.errors import FetchError
from gpuyard.events import Reporter
from gpuyard.files import file_lock, file_sha256
from gpuyard.model.rows import Row
from gpuyard.store.assemble import Tree, assemble
from gpuyard.store.download.addresses import Mirrors, redacted
from gpuyard.store.download.network import Client
from gpuyard.store.download.sources import Downloader, adopted_row, local_archive
from gpuyard.store.folders import MANIFEST, Folders
from gpuyard.store.manifest import Manifest, read_manifest, write_manifest
from gpuyard.store.parallel import CORES, Workers
from gpuyard.store.relocation import read_placeholders
from gpuyard.store.request import (
    PrefixRequest,
    is_folder,
    is_misplaced,
    merge_order,
    place_for,
    prefix_name,
    stand_in_folder,
    tree_name,
)
from gpuyard.store.unpack.extract import unpack

Result = TypeVar("Result")
_WORKERS = 8
_LARGE = 32 << 20


@contextmanager
def fetching(
    folders: Folders,
    mirrors: Mirrors,
    reporter: Reporter,
    *,
    offline: bool,
    alone: bool,
    keep_archives: bool,
) -> Iterator["Fetcher"]:
    waiting = partial(reporter.note, f"waiting for another process that uses {folders.home}")
    with (
        folders.writing(waiting, alone=alone),
        closing(Client(reporter, offline=offline)) as client,
    ):
        yield Fetcher(folders, mirrors, client, keep_archives)


class Fetcher:
    def __init__(
        self, folders: Folders, mirrors: Mirrors, client: Client, keep_archives: bool
    ) -> None:
        self._folders = folders
        self._keep_archives = keep_archives
        self._reporter = client.reporter
        self._workers = Workers(_WORKERS)
        self._downloader = Downloader(client, mirrors, self._workers.checkpoint)
        # A few large archives fill the link and the cores. More would only slow the largest,
        # whose unpacking cannot be split and would be left to run alone at the end.
        self._large = threading.Semaphore(CORES + 1)
        self._unpacking = threading.Semaphore(CORES + 1)  # bounds the memory

    def prefixes(self, requests: Sequence[PrefixRequest]) -> list[Path]:
        rows = [row for request in requests for row in request.sdk.rows]
        trees = dict(zip(rows, self.trees(rows), strict=True))
        return [
            self._prefix(request, [trees[row] for row in merge_order(request)])
            for request in requests
        ]

    def trees(self, rows: Sequence[Row]) -> list[Tree]:
        return self._each(self._tree, rows, tree_name)

    def archives(self, rows: Sequence[Row]) -> list[Path]:
        return self._each(self._archive, rows, lambda row: row.path or row.sha256)

    def adopt(self, files: Sequence[Path], rows: Sequence[Row]) -> None:
        adopted = [adopted_row(file, rows) for file in files]
        self.archives(adopted)
        for row in adopted:
            self._spare(row)

    def lend(self, rows: Sequence[Row], use: Callable[[Row, Path], None]) -> None:
        """Call `use` with each row's archive, which may be gone afterwards."""

        def work(row: Row) -> None:
            with self._borrowed(row) as archive:
                use(row, archive)

        self._each(work, rows, lambda row: row.path or row.sha256)

    def _each(
        self, work: Callable[[Row], Result], rows: Sequence[Row], key: Callable[[Row], str]
    ) -> list[Result]:
        """Start with the largest archive, so that its unpacking overlaps the other downloads."""

        def labelled(row: Row) -> Result:
            try:
                with self._large if (row.size or 0) > _LARGE else nullcontext():
                    self._workers.checkpoint()
                    return work(row)
            except FetchError as error:
                raise error.at(row.label) from error

        keys = [key(row) for row in rows]
        by_size = sorted(zip(keys, rows, strict=True), key=lambda pair: -(pair[1].size or 0))
        distinct = dict(by_size)
        results = self._workers.map(labelled, list(distinct.values()))
        by_key = dict(zip(distinct, results, strict=True))
        return [by_key[each] for each in keys]

    def _locked(self, name: str, label: str) -> AbstractContextManager[None]:
        waiting = partial(self._reporter.note, f"waiting for another fetch of {label}")
        return file_lock(self._folders.locks / name, waiting)

    def _archive(self, row: Row) -> Path:
        stored = self._folders.archives / row.sha256
        if row.path and (Path(row.path).exists() or not stored.is_file()):
            return local_archive(row)
        with self._locked(row.sha256, row.label):
            if _is_scarce(row):
                self._spare(row)
            if stored.is_file() and file_sha256(stored) == row.sha256:
                with suppress(OSError):
                    os.utime(stored)  # for gc
                return stored
            stored.unlink(missing_ok=True)
            self._downloader.download(row, self._folders.partial / row.sha256).rename(stored)
        return stored

    def _spare(self, row: Row) -> None:
        self._folders.kept.mkdir(exist_ok=True)
        (self._folders.kept / row.sha256).touch()

    @contextmanager
    def _borrowed(self, row: Row) -> Iterator[Path]:
        """Yield the row's archive. A download that can be repeated is removed after its use."""
        is_stored = (self._folders.archives / row.sha256).is_file()
        if is_folder(row):
            yield stand_in_folder(row)
        elif row.path or is_stored or self._keep_archives or _is_scarce(row):
            yield self._archive(row)
        else:
            with self._locked(row.sha256, row.label):
                file = self._downloader.download(row, self._folders.partial / row.sha256)
                try:
                    yield file
                except OSError:
                    file.unlink()  # give a full disk its space back
                    raise
                file.unlink()  # not after another failure: the next try resumes from it

    def _tree(self, row: Row) -> Tree:
        folder = self._folders.trees / tree_name(row)
        with self._locked(folder.name, row.label):
            if (manifest := read_manifest(folder)) and _is_intact(folder, manifest):
                return folder, manifest
            with (
                self._borrowed(row) as source,
                self._unpacking,
                self._folders.staged(folder) as staging,
            ):
                manifest = unpack(source, row, staging, self._workers.checkpoint)
                manifest.trees = {folder.name: _without_credentials(row)}
                manifest.placeholders = read_placeholders(source, row) if row.is_conda else {}
                write_manifest(staging, manifest)
        return folder, manifest

    def _prefix(self, request: PrefixRequest, trees: Sequence[Tree]) -> Path:
        prefix = self._folders.prefixes / prefix_name(request)
        label = f"{request.sdk.name} {request.sdk.version}"
        with self._locked(prefix.name, label):
            if not (prefix / MANIFEST).exists() or is_misplaced(request, prefix):
                place = place_for(request, prefix)
                with self._folders.staged(prefix) as staging:
                    try:
                        for row, (_, tree) in zip(merge_order(request), trees, strict=True):
                            if place and tree.placeholders is None and not is_folder(row):
                                tree.placeholders = read_placeholders(self._archive(row), row)
                        write_manifest(staging, assemble(trees, request.layout, staging, place))
                    except FetchError as error:
                        raise error.at(label) from error
        return prefix


def _is_scarce(row: Row) -> bool:
    """Check for a file that may not be served again: Debian's, or one with no address."""
    return row.registry.kind == "debian" if row.registry else not row.urls


def _is_intact(folder: Path, manifest: Manifest) -> bool:
    """Check sizes and times: damage to a prefix reaches its trees through the hard links."""
    try:
        written = (folder / MANIFEST).stat().st_mtime_ns
        stats = (((folder / name).stat(), file) for name, file in manifest.files.items())
        return all(s.st_size == file.size and s.st_mtime_ns <= written for s, file in stats)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _without_credentials(row: Row) -> Row:
    return replace(row, urls=tuple(map(redacted, row.urls)))
