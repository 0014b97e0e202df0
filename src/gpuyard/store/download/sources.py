"""Try each place that may hold a row's file, in order, until one gives the pinned bytes."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.download.addresses import joined, local_path, mirror_addresses, redacted
from gpuyard.store.download.transfer import Download

if TYPE_CHECKING:
    from requests import Session

    from gpuyard.store.store import Store


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def local_archive(row: Row) -> Path:
    """The file that stands in for a row, checked if the row has a hash."""
    path = Path(row.path)
    try:
        path.open("rb").close()
    except OSError as error:
        raise FetchError(
            f"cannot read {path}: {error.strerror}", "correct the row's `path`"
        ) from error
    if row.sha256 and (found := file_sha256(path)) != row.sha256:
        raise FetchError(
            f"{path} has sha256 {found}, not {row.sha256}",
            "if this other file is the one you want, put its sha256 in the row",
        )
    return path


def adopted_row(file: Path, rows: Sequence[Row]) -> Row:
    """The row that pins a file's content, with that file as its source."""
    try:
        digest = file_sha256(file)
    except OSError as error:
        raise FetchError(f"cannot read {file}: {error.strerror}", "check the path") from error
    for row in rows:
        if row.sha256 == digest:
            return replace(row, urls=(file.absolute().as_uri(),), registry=None, path="")
    named = [row for row in rows if len(rows) == 1 or file_name(row) == file.name]
    raise FetchError(
        f"{file} has sha256 {digest}, "
        + (f"but {named[0].label} has {named[0].sha256}" if named else "which no wanted row has"),
        "choose its row with --only, --version and --cuda; `gpuyard sdk-info NAME` shows the hash",
    )


def file_name(row: Row) -> str:
    address = row.registry.file if row.registry else redacted(next(iter(row.urls), ""))
    return address.rpartition("/")[2] or row.label


class Sources:
    def __init__(self, store: "Store", checkpoint: Callable[[], None]) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self._opening = threading.Lock()
        self._opened: Session | None = None

    def obtain(self, row: Row, partial: Path) -> Path:
        """Fill `partial` with the row's bytes."""
        reporter = self._store.reporter
        problems: list[FetchError] = []
        try:
            for address in self._addresses(row, problems):
                if problems:
                    reporter.warn(f"{row.label}: {problems[-1].message}; trying the next source")
                try:
                    with reporter.transfer(row.label, row.size) as progress:
                        download = Download(row, partial, progress, self._checkpoint, reporter.note)
                        if path := local_path(address):
                            download.copy(path)
                        else:
                            download.get(self._session(), address)
                    return partial
                except FetchError as problem:
                    problems.append(problem)
        except OSError:
            partial.unlink(missing_ok=True)  # give a full disk its space back
            raise
        if partial.exists() and not partial.stat().st_size:
            partial.unlink()
        raise self._failure(row, problems)

    def _session(self) -> "Session":
        from gpuyard.store.download.network import open_session

        with self._opening:
            self._opened = self._opened or open_session()
            return self._opened

    def _addresses(self, row: Row, problems: list[FetchError]) -> Iterator[str]:
        for address in self._all_addresses(row, problems):
            if local_path(address) or not self._store.offline:
                yield address

    def _all_addresses(self, row: Row, problems: list[FetchError]) -> Iterator[str]:
        store = self._store
        for mirror in mirror_addresses("archives", store.mirrors):
            if folder := local_path(mirror):
                from gpuyard.store.mirror import check_mirror

                check_mirror(folder)
                if not (folder / row.sha256).is_file():
                    continue
            yield joined(mirror, row.sha256)
        yield from row.urls
        if row.registry:
            from gpuyard.store.download.registries import file_addresses

            session = None if store.offline else self._session()
            yield from file_addresses(row.registry, store.mirrors, session, problems.append)

    def _failure(self, row: Row, problems: list[FetchError]) -> FetchError:
        by_hand = (
            f"download {file_name(row)} by hand and add `--archive FILE` to `gpuyard fetch-sdks`, "
            "or give it as the `path` of an [[sdk]] row"
        )
        causes = "; ".join(problem.message for problem in problems)
        hints = dict.fromkeys(problem.hint for problem in problems if problem.hint)
        ways_out = "; or ".join([*hints, by_hand])
        if self._store.offline:
            return FetchError(
                f"{file_name(row)} is not in the store, and the network is off (--offline)"
                + (f"; {causes}" if causes else ""),
                "fetch it once online, or set GPUYARD_MIRROR_ARCHIVES to a folder made by "
                f"`gpuyard mirror`; or {ways_out}",
            )
        return FetchError(causes or "it has no source", ways_out)
