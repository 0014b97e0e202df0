"""Where a registry is: by [mirrors], else the user's own tools, else a library's default."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard.errors import FetchError
from gpuyard.model.rows import RegistryFile
from gpuyard.store.download import settings
from gpuyard.store.download.addresses import joined, local_path, mirror_addresses, redacted
from gpuyard.store.store import Mirrors

if TYPE_CHECKING:
    from pypi_simple import ProjectPage
    from requests import Session

Lookup = Callable[[], list[str]]
# Threads that import one package's modules at once can see it half made.
_IMPORTING = threading.Lock()


def pypi_indexes(mirrors: Mirrors) -> list[str]:
    if named := mirror_addresses("pypi", mirrors):
        return named
    pip = settings.pip_settings()
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        return []
    if not (index := pip.get("index-url")):
        with _IMPORTING:
            from pypi_simple import PYPI_SIMPLE_ENDPOINT

        index = PYPI_SIMPLE_ENDPOINT
    return [index, *pip.get("extra-index-url", "").split()]


def conda_channels(mirrors: Mirrors) -> list[str]:
    """Addresses of the channel itself: the folder that holds linux-64 and noarch."""
    with _IMPORTING:
        if named := mirror_addresses("conda", mirrors) or settings.conda_channels():
            return named
        from rattler import Channel

    return [Channel(settings.CONDA_CHANNEL).base_url]


def debian_archives(mirrors: Mirrors) -> list[str]:
    """Addresses of the folder that holds pool and dists."""
    with _IMPORTING:
        return mirror_addresses("debian", mirrors) or settings.apt_archives()


def debian_snapshots(mirrors: Mirrors) -> list[str]:
    return mirror_addresses("debian-snapshot", mirrors) or settings.apt_snapshots()


def project_page(session: "Session | None", index: str, package: str) -> "ProjectPage":
    """A package's page in a simple index, which may be a folder (that needs no session)."""
    with _IMPORTING:
        import msgspec
        from packaging.utils import canonicalize_name
        from pypi_simple import ACCEPT_ANY, ProjectPage, UnsupportedRepoVersionError

        from gpuyard.store.download.network import get_page

    address = joined(index, f"{canonicalize_name(package)}/")
    if folder := local_path(address):
        page = folder.absolute() / "index.html"
        if not page.is_file():
            raise FetchError(f"{redacted(index)} has no package {package}")
        body, url, kind = page.read_bytes(), page.as_uri(), "text/html"
    elif session:
        body, url, kind = get_page(session, address, ACCEPT_ANY)
    else:
        raise FetchError(f"{redacted(index)} is on the network", "leave out --offline")
    try:
        if "json" in kind:
            return ProjectPage.from_json_data(msgspec.json.decode(body), url)
        return ProjectPage.from_html(package, body, url)
    except (ValueError, msgspec.DecodeError, RecursionError, UnsupportedRepoVersionError):
        raise FetchError(
            f"{redacted(url)} is not a page of a package index", "check the index's address"
        ) from None


def file_addresses(
    file: RegistryFile,
    mirrors: Mirrors,
    session: "Session | None",
    report: Callable[[FetchError], None],
) -> Iterator[str]:
    """Lazy, so that an index is asked only if all before it failed. No session: only folders."""
    asked = False
    for lookup in _LOOKUPS[file.kind](file, mirrors, session):
        asked = True
        try:
            yield from lookup()
        except FetchError as problem:
            report(problem)
    if session and not asked:
        report(no_address(file.kind))


def no_address(kind: str) -> FetchError:
    return FetchError(
        f"no address is known for the {kind} registry",
        f'set `{kind} = "URL"` under [mirrors], or GPUYARD_MIRROR_{kind.upper()}',
    )


def _under(base: str, relative: str) -> Lookup:
    return lambda: [joined(base, relative)]


def _pypi(file: RegistryFile, mirrors: Mirrors, session: "Session | None") -> Iterator[Lookup]:
    for place in settings.pip_settings().get("find-links", "").split():
        if (folder := local_path(place)) and Path(folder, file.file).is_file():
            yield _under(place, file.file)
    for index in pypi_indexes(mirrors):
        if session or local_path(joined(index, "")):
            yield partial(_wheel_addresses, session, index, file)


def _wheel_addresses(session: "Session | None", index: str, file: RegistryFile) -> list[str]:
    page = project_page(session, index, file.package)
    found = [each.url for each in page.packages if each.filename == file.file]
    if not local_path(index):  # an index on the network has no say over local files
        found = [url for url in found if not local_path(url)]
    if not found:
        raise FetchError(f"{redacted(index)} does not list {file.file}")
    return [_with_login_of(index, url) for url in found]


def _with_login_of(index: str, url: str) -> str:
    """As with pip, a login in the index's URL also serves for files on the same host."""
    scheme, _, rest = index.partition("://")
    login, at, host = rest.partition("/")[0].rpartition("@")
    if at and url.startswith(f"{scheme}://{host}/"):
        return url.replace("://", f"://{login}@", 1)
    return url


def _conda(file: RegistryFile, mirrors: Mirrors, session: "Session | None") -> Iterator[Lookup]:
    return (_under(channel, file.file) for channel in conda_channels(mirrors))


def _debian(file: RegistryFile, mirrors: Mirrors, session: "Session | None") -> Iterator[Lookup]:
    from gpuyard.store.download.snapshot import snapshot_addresses

    archives = debian_archives(mirrors)
    yield from (_under(archive, file.file) for archive in archives)
    if not session:
        return
    snapshots = debian_snapshots(mirrors)
    yield from (partial(snapshot_addresses, session, base, file.file) for base in snapshots)
    if archives and not snapshots:
        yield _no_snapshot


def _no_snapshot() -> list[str]:
    raise FetchError(
        "Debian drops superseded files, and no address is known for its snapshot archive",
        'set `debian-snapshot = "URL"` under [mirrors], or GPUYARD_MIRROR_DEBIAN_SNAPSHOT',
    )


_LOOKUPS = {"pypi": _pypi, "conda": _conda, "debian": _debian}
