"""Pin a source: check it, and read its rows from its index."""

from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpuyard import vendors
from gpuyard.errors import ConfigError
from gpuyard.lock.apt import pin_debs
from gpuyard.lock.components import rows_of
from gpuyard.lock.conda import pin_conda
from gpuyard.lock.indexes import Indexes
from gpuyard.lock.pypi import pin_wheels
from gpuyard.lock.redist import pin_redist
from gpuyard.lock.source import PLATFORMS, Pin, Source
from gpuyard.model.cells import split_backend_name
from gpuyard.model.checks import errors_at, require
from gpuyard.model.rows import Row, normalized


def _pin_url(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    sha256, size = indexes.digest(source.url)
    return [Pin(source.name, "", sha256, size, source.url)]


# By the field of `Source` that selects it.
_READERS: dict[str, Callable[[Source, str, Indexes], list[Pin]]] = {
    "pypi": pin_wheels,
    "conda": pin_conda,
    "apt": pin_debs,
    "redist": pin_redist,
    "url": _pin_url,
}


def pin_rows(source: Source, indexes: Indexes) -> list[Row]:
    """Return the rows of a source, for each of its platforms."""
    source = _checked(source)
    (reader,) = (reader for kind, reader in _READERS.items() if getattr(source, kind))
    rows: list[Row] = []
    for platform in source.platforms:
        with errors_at(f"{source.name} {source.version} for {platform}"):
            rows += rows_of(source, platform, reader(source, platform, indexes))
    return [replace(rows[0], default=source.default), *rows[1:]]


def _checked(source: Source) -> Source:
    name = normalized(Row(source.name, source.version, toolkit=source.toolkit)).name
    platforms = tuple(dict.fromkeys(platform.lower() for platform in source.platforms))
    for platform in platforms:
        require("platform", platform, PLATFORMS)
    if name in vendors.GPU and not split_backend_name(f"{name}-{source.version}"):
        raise ConfigError(
            f"{name}-{source.version} cannot name a backend", "give the version as X.Y"
        )
    if sum(bool(getattr(source, kind)) for kind in _READERS) != 1:
        flags = ", ".join(f"--{kind}" for kind in _READERS)
        raise ConfigError("it takes exactly one kind of index", f"give one of {flags}")
    if source.apt and not source.suite:
        raise ConfigError("--apt needs a suite", "add one, such as --suite trixie")
    if not source.apt and (source.suite or source.repository):
        raise ConfigError("--suite and --repository go with --apt", "remove them")
    if source.url and len(platforms) > 1:
        raise ConfigError("one URL serves one platform", "lock each platform by itself")
    for url in filter(None, [source.url, source.redist, source.repository]):
        _check_url(url)
    return replace(source, name=name, platforms=platforms)


def _check_url(url: str) -> None:
    """Check a URL that goes into a committed file."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise ConfigError(f"the URL is malformed: {error}", "check it") from None
    if parts.scheme not in ("http", "https", "file"):
        raise ConfigError("the URL is not http, https or file", "write it in full")
    if "@" in parts.netloc:
        raise ConfigError("the URL holds credentials", "move them to ~/.netrc")
