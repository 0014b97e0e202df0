"""Read indexes from where the store would fetch their files."""

import hashlib
import io
import lzma
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from isal import igzip
from requests import Session

from gpuyard.errors import FetchError
from gpuyard.store.download import network, registries
from gpuyard.store.download.addresses import joined, local_path, redacted
from gpuyard.store.manifest import CHUNK
from gpuyard.store.store import Mirrors
from gpuyard.store.unpack.formats import DAMAGE, zstd

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

MAX_INDEX_BYTES = 2**30
_DECOMPRESSORS: dict[str, Any] = {".gz": igzip.open, ".xz": lzma.open, ".zst": zstd.open}
_ADDRESSES = {
    "pypi": registries.pypi_indexes,
    "conda": registries.conda_channels,
    "debian": registries.debian_archives,
}
_MISREAD: tuple[type[Exception], ...] = (*DAMAGE, msgspec.DecodeError, KeyError, TypeError)
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?A-Za-z]")


class Document(NamedTuple):
    url: str
    data: bytes
    base: str = ""  # the address that it was found under
    name: str = ""  # its path there

    def unpacked(self) -> bytes:
        if not (decompress := _DECOMPRESSORS.get(PurePosixPath(self.name).suffix)):
            return self.data
        with decompress(io.BytesIO(self.data)) as file:
            return _joined(iter(lambda: file.read(CHUNK), b""), self.url)


class Indexes:
    def __init__(self, session: Session | None, mirrors: Mirrors) -> None:
        self._session = session
        self._mirrors = mirrors

    def addresses(self, kind: str) -> list[str]:
        if found := _ADDRESSES[kind](self._mirrors):
            return found
        raise registries.no_address(kind)

    def project_files(self, package: str) -> list["DistributionPackage"]:
        """From the first index that has the package, so that a later one cannot outbid it."""
        problems = []
        for index in self.addresses("pypi"):
            try:
                files = registries.project_page(self._session, index, package).packages
            except FetchError as problem:
                problems.append(problem)
                continue
            # An index on the network has no say over local files.
            return [file for file in files if local_path(index) or not local_path(file.url)]
        raise _together(f"no index has {package}", problems)

    def first(self, bases: Sequence[str], names: Sequence[str]) -> Document:
        """The first of `names` at the first of `bases` that has one."""
        problems = []
        for base in bases:
            for name in names:
                try:
                    return self.read(joined(base, name))._replace(base=base, name=name)
                except FetchError as problem:
                    problems.append(problem)
        raise _together(f"cannot read {names[-1]}", problems)

    def read(self, url: str) -> Document:
        return Document(url, _joined(self._chunks(url), url))

    def digest(self, url: str) -> tuple[str, int]:
        """The sha256 and size of an archive."""
        digest, size = hashlib.sha256(), 0
        for chunk in self._chunks(url):
            if not size and _MARKUP.match(chunk):
                raise FetchError(
                    f"{redacted(url)} sent a web page (HTML), not an archive",
                    "if the site wants a login, put it in ~/.netrc",
                )
            digest.update(chunk)
            size += len(chunk)
        if not size:
            raise FetchError(f"{redacted(url)} is empty", "check the address")
        return digest.hexdigest(), size

    def _chunks(self, url: str) -> Iterator[bytes]:
        """The bytes as the store will get them: with no content encoding undone."""
        if path := local_path(url):
            if not path.is_file():
                raise FetchError(f"{path} is not a file", "check the address")
            with path.open("rb") as file:
                yield from iter(lambda: file.read(CHUNK), b"")
            return
        if not self._session:
            raise FetchError(f"{redacted(url)} is on the network", "unset GPUYARD_OFFLINE")
        headers = {"Accept-Encoding": "identity"}
        try:
            with self._session.get(url, headers=headers, stream=True) as response:
                if response.status_code != 200:
                    refusal = network.refusal(response)
                    raise FetchError(refusal.message, refusal.hint or "check the address")
                yield from response.raw.stream(CHUNK, decode_content=False)
        except network.FAULTS as error:
            raise network.explained(error, url) from None


@contextmanager
def open_indexes(mirrors: Mirrors, *, offline: bool = False) -> Iterator[Indexes]:
    with network.open_session() as session:
        yield Indexes(None if offline else session, mirrors)


@contextmanager
def understood(url: str, kind: str) -> Iterator[None]:
    """Blame the document for whatever its parser raises."""
    try:
        yield
    except _MISREAD as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise FetchError(f"{redacted(url)} is not {kind}: {detail}", "check the address") from None


def _joined(chunks: Iterator[bytes], url: str) -> bytes:
    data = io.BytesIO()
    for chunk in chunks:
        if data.tell() + len(chunk) > MAX_INDEX_BYTES:
            raise FetchError(
                f"{redacted(url)} is over {MAX_INDEX_BYTES >> 20} MiB", "is it an index?"
            )
        data.write(chunk)
    return data.getvalue()


def _together(summary: str, problems: Sequence[FetchError]) -> FetchError:
    causes = "".join(f"\n  {problem.message}" for problem in problems)
    return FetchError(f"{summary}:{causes}", problems[0].hint or "check the name and the address")
