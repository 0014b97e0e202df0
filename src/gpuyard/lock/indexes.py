"""Read indexes from where the store would fetch their files."""

import hashlib
import io
import lzma
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgspec
from isal import igzip
from pypi_simple import DistributionPackage

from gpuyard.errors import ConfigError, FetchError
from gpuyard.events import Reporter
from gpuyard.files import CHUNK
from gpuyard.store.download import registries
from gpuyard.store.download.addresses import Mirrors, joined, local_path, redacted
from gpuyard.store.download.network import Client, Stream
from gpuyard.store.unpack.formats import DAMAGE, zstd

MAX_INDEX_BYTES = 2**30
_DECOMPRESSORS: dict[str, Any] = {".gz": igzip.open, ".xz": lzma.open, ".zst": zstd.open}
_ADDRESSES = {
    "pypi": registries.pypi_indexes,
    "conda": registries.conda_channels,
    "debian": registries.debian_archives,
}
_PARSE_ERRORS: tuple[type[Exception], ...] = (*DAMAGE, msgspec.DecodeError, KeyError, TypeError)


class NotServedError(ConfigError):
    """The index answered, and has no fitting file."""


class Document(NamedTuple):
    url: str
    data: bytes
    base: str = ""  # the address that it was found under
    name: str = ""  # its path there

    def unpacked(self) -> bytes:
        if not (decompress := _DECOMPRESSORS.get(PurePosixPath(self.name).suffix)):
            return self.data
        with decompress(io.BytesIO(self.data)) as file:
            data = io.BytesIO()
            while data.write(file.read(CHUNK)):
                if data.tell() > MAX_INDEX_BYTES:
                    raise ValueError(f"it is over {MAX_INDEX_BYTES >> 20} MiB")
        return data.getvalue()


class Indexes:
    def __init__(self, client: Client, mirrors: Mirrors) -> None:
        self.reporter = client.reporter
        self._client = client
        self._mirrors = mirrors

    def addresses(self, kind: str) -> list[str]:
        if found := _ADDRESSES[kind](self._mirrors):
            return found
        raise registries.no_address(kind)

    def project_files(self, package: str) -> list[DistributionPackage]:
        """List files from the first index that has the package; a later one cannot outbid it."""
        problems = []
        for index in self.addresses("pypi"):
            try:
                files = registries.project_page(self._client, index, package).packages
            except FetchError as problem:
                problems.append(problem)
                continue
            # An index on the network has no say over local files.
            return [file for file in files if local_path(index) or not local_path(file.url)]
        raise _combined(f"no index has {package}", problems)

    def first(self, bases: Sequence[str], names: Sequence[str]) -> Document:
        """Read the first of `names` at the first of `bases` that has one."""
        problems = []
        for base in bases:
            for name in names:
                try:
                    return self.read(joined(base, name))._replace(base=base, name=name)
                except FetchError as problem:
                    problems.append(problem)
        raise _combined(f"cannot read {names[-1]}", problems)

    def read(self, url: str) -> Document:
        return Document(url, Stream(self._client, url).read(MAX_INDEX_BYTES))

    def digest(self, url: str) -> tuple[str, int]:
        """Return the sha256 and size of an archive."""
        digest, size = hashlib.sha256(), 0
        for offset, chunk in (stream := Stream(self._client, url)):
            if not offset:
                stream.refuse_web_page(chunk[:512])
                digest = hashlib.sha256()
            digest.update(chunk)
            size = offset + len(chunk)
        if not size:
            raise FetchError(f"{redacted(url)} is empty", "check the address")
        return digest.hexdigest(), size


@contextmanager
def open_indexes(
    mirrors: Mirrors, reporter: Reporter | None = None, *, offline: bool = False
) -> Iterator[Indexes]:
    with closing(Client(reporter, offline=offline)) as client:
        yield Indexes(client, mirrors)


@contextmanager
def wrap_parse_errors(url: str, kind: str) -> Iterator[None]:
    """Blame the document for whatever its parser raises."""
    try:
        yield
    except _PARSE_ERRORS as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise FetchError(f"{redacted(url)} is not {kind}: {detail}", "check the address") from None


def _combined(summary: str, problems: Sequence[FetchError]) -> FetchError:
    causes = "".join(f"\n  {problem.message}" for problem in problems)
    return FetchError(f"{summary}:{causes}", problems[0].hint or "check the name and the address")
