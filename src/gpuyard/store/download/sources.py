"""Try each place that may hold a row's file, in order, until one gives the pinned bytes."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuyard.errors import FetchError
from gpuyard.files import CHUNK, file_sha256
from gpuyard.model.rows import Row
from gpuyard.model.sources import SourcePin
from gpuyard.store.download.addresses import Mirrors, joined, local_path, mirror_addresses, redacted
from gpuyard.store.download.commits import write_commit_archive
from gpuyard.store.download.network import Client, Stream
from gpuyard.store.download.registries import file_addresses
from gpuyard.store.manifest import read_mirror_index
from gpuyard.store.unpack.extract import MAX_BYTES

_COMPRESSED = (".gz", ".tgz", ".xz", ".bz2", ".zst")


def local_archive(row: Row) -> Path:
    """Return the file that stands in for a row, checked if the row has a hash."""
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
    """Return the row that pins a file's content, with that file as its source."""
    try:
        digest = file_sha256(file)
    except OSError as error:
        raise FetchError(f"cannot read {file}: {error.strerror}", "check the path") from error
    for row in rows:
        if row.sha256 == digest:
            return replace(row, urls=(file.absolute().as_uri(),), registry=None, path="")
    named = [row for row in rows if len(rows) == 1 or row.file_name == file.name]
    raise FetchError(
        f"{file} has sha256 {digest}, "
        + (f"but {named[0].label} has {named[0].sha256}" if named else "which no wanted row has"),
        "choose its row with --only, --version and --cuda; `gpuyard sdk-info NAME` shows the hash",
    )


class Downloader:
    def __init__(self, client: Client, mirrors: Mirrors, checkpoint: Callable[[], None]) -> None:
        self._client = client
        self._mirrors = mirrors
        self._checkpoint = checkpoint

    def download(self, row: Row, partial: Path) -> Path:
        """Fill `partial` with the row's bytes."""
        reporter = self._client.reporter
        problems: list[FetchError] = []
        try:
            for address in self._addresses(row, problems):
                if self._client.offline and not local_path(address):
                    continue
                if problems:
                    reporter.warn(f"{row.label}: {problems[-1].message}; trying the next source")
                try:
                    with reporter.transfer(row.label, row.size) as progress:
                        self._transfer(row, address, partial, progress)
                    return partial
                except FetchError as problem:
                    problems.append(problem)
            if isinstance(row, SourcePin) and row.git and self._clone(row, partial, problems):
                return partial
        except OSError:
            partial.unlink(missing_ok=True)  # give a full disk its space back
            raise
        if partial.exists() and not partial.stat().st_size:
            partial.unlink()
        raise self._failure(row, problems)

    def _clone(self, pin: SourcePin, partial: Path, problems: list[FetchError]) -> bool:
        try:
            with self._client.reporter.transfer(pin.label, pin.size):
                write_commit_archive(pin, partial, offline=self._client.offline)
            if (found := file_sha256(partial)) != pin.sha256:
                raise FetchError(
                    f"the archive of commit {pin.commit} has sha256 {found}, not {pin.sha256}",
                    "run `gpuyard lock --sources`",
                )
        except FetchError as problem:
            partial.unlink(missing_ok=True)
            problems.append(problem)
        return partial.exists()

    def _addresses(self, row: Row, problems: list[FetchError]) -> Iterator[str]:
        for mirror in mirror_addresses("archives", self._mirrors):
            if folder := local_path(mirror):
                read_mirror_index(folder)  # refuses a later format
                if not (folder / row.sha256).is_file():
                    continue
            yield joined(mirror, row.sha256)
        if row.registry:
            yield from file_addresses(row.registry, self._mirrors, self._client, problems.append)
        yield from row.urls

    def _transfer(
        self, row: Row, address: str, partial: Path, progress: Callable[[int], None]
    ) -> None:
        """Continue from what an earlier run or source left in `partial`, hashing on the way."""
        # The slack lets a wrong file of about the right size be reported with its hash.
        limit = 2 * row.size + CHUNK if row.size else MAX_BYTES
        with partial.open("a+b") as file:
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256")
            if digest.hexdigest() == row.sha256:
                return None
            resumed = file.tell()
            stream = Stream(self._client, address, offset=resumed, size=row.size)
            for offset, chunk in stream:
                self._checkpoint()
                if not offset:
                    digest, resumed = hashlib.sha256(), file.truncate(0)
                if (size := max(stream.size or 0, offset + len(chunk))) > limit:
                    partial.unlink()
                    raise FetchError(
                        f"{redacted(stream.url)} has {size} bytes or more, "
                        f"not {row.size or f'at most {MAX_BYTES}'}"
                    )
                file.write(chunk)
                file.flush()
                progress(offset + len(chunk))
                digest.update(chunk)
                if digest.hexdigest() == row.sha256:
                    return None
            file.seek(0)
            head = file.read(512)
        partial.unlink()
        if resumed:  # the earlier part may be the wrong one
            return self._transfer(row, address, partial, progress)
        stream.refuse_web_page(head)
        if head[257:262] == b"ustar" and row.file_name.endswith(_COMPRESSED):
            raise FetchError(
                f"{redacted(stream.url)} sent a plain tar under a compressed archive's name, "
                f"so its sha256 is {digest.hexdigest()}, not {row.sha256}",
                "a proxy or a browser has decompressed it; get the file as it was published",
            )
        raise FetchError(
            f"{redacted(stream.url)} has the wrong sha256: expected {row.sha256}, "
            f"got {digest.hexdigest()}",
            "check the row's sha256 and address",
        )

    def _failure(self, row: Row, problems: list[FetchError]) -> FetchError:
        by_hand = (
            f"download {row.file_name} by hand and add `--archive FILE` to `gpuyard fetch-sdks`, "
            "or give it as the `path` of an [[sdk]] row"
        )
        if isinstance(row, SourcePin):
            by_hand = "run `gpuyard lock --sources` where the network is on"
        causes = "; ".join(problem.message for problem in problems)
        hints = dict.fromkeys(problem.hint for problem in problems if problem.hint)
        ways_out = "; or ".join([*hints, by_hand])
        if self._client.offline:
            return FetchError(
                f"{row.file_name} is not in the store, and the network is off (--offline)"
                + (f"; {causes}" if causes else ""),
                "fetch it once online, or set GPUYARD_MIRROR_ARCHIVES to a folder made by "
                f"`gpuyard mirror DIR`; or {ways_out}",
            )
        return FetchError(causes or "it has no source", ways_out)
