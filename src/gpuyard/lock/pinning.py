"""Pin a source: check it, and read its rows from its index."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpuyard import vendors
from gpuyard.errors import ConfigError
from gpuyard.extras import require_extra
from gpuyard.lock.components import missing_components, naming_of, rows_of
from gpuyard.lock.indexes import Indexes, NotServedError
from gpuyard.lock.pypi import pin_wheels
from gpuyard.lock.redist import pin_redist
from gpuyard.lock.source import PLATFORMS, Pin, Source, matches
from gpuyard.model.cells import split_backend_name
from gpuyard.model.checks import errors_at, require
from gpuyard.model.rows import Row, normalized
from gpuyard.store.download.addresses import redacted


def _pin_url(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    sha256, size = indexes.digest(source.url)
    return [Pin(source.name, "", sha256, size, source.url)]


def _pin_debs(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    require_extra("lock", "reading an apt index")
    from gpuyard.lock.apt import pin_debs

    return pin_debs(source, platform, indexes)


def _pin_conda(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    require_extra("lock", "reading a conda index")
    from gpuyard.lock.conda import pin_conda

    return pin_conda(source, platform, indexes)


def _pin_one_build(
    source: Source, platform: str, indexes: Indexes, packages: Sequence[str], *, nearest: bool
) -> list[Pin]:
    require_extra("lock", "reading a conda index")
    from gpuyard.lock.conda import pin_one_build

    return pin_one_build(source, platform, indexes, packages, nearest=nearest)


# By the field of `Source` that selects it.
_READERS: dict[str, Callable[[Source, str, Indexes], list[Pin]]] = {
    "pypi": pin_wheels,
    "conda": _pin_conda,
    "apt": _pin_debs,
    "redist": pin_redist,
    "url": _pin_url,
}


def pin_rows(source: Source, indexes: Indexes, pinned: Sequence[Row] = ()) -> list[Row]:
    """Return the rows of a source for each platform, with the `pinned` ones that they add to."""
    named = [kind for kind in _READERS if getattr(source, kind)]
    source = _checked(source if named else _with_default_index(source))
    (kind,) = (kind for kind in _READERS if getattr(source, kind))
    compiler = naming_of(source.name).compiler
    rows: list[Row] = []
    for platform in source.platforms:
        old = [
            r for r in pinned if compiler and (r.platform, r.toolkit) == (platform, source.toolkit)
        ]
        with errors_at(f"{source.name} {source.version} for {platform}"):
            pins = _READERS[kind](source, platform, indexes)
            new = rows_of(source, platform, pins, [row.component for row in old])
            whole = any(row.component == compiler for row in new)
            if whole and _origin(old, compiler) != _origin(new, compiler):
                old, new = [], rows_of(source, platform, pins)  # laid out in another way
            new += _kept(source, old, new)
            if whole and (kind == "conda" or not named):
                new += complete_rows(source, platform, indexes, new, wheels=not named)
            rows += _with_needs_held(new)
    for url in (url for row in rows for url in row.urls):  # an index may have supplied it
        _refuse_credentials(url)
    return [replace(rows[0], default=source.default), *rows[1:]]


def complete_rows(
    source: Source, platform: str, indexes: Indexes, rows: Sequence[Row], *, wheels: bool = True
) -> list[Row]:
    """Find the components that a toolkit's rows lack, at the `sources` of each."""
    major = source.version.partition(".")[0]
    source = replace(source, supplement=True, strip_prefix="")
    pins: list[Pin] = []
    for name in missing_components(source.name, platform, rows):
        part = naming_of(source.name).component[name]
        for place in part.sources:
            found = []
            if place.startswith("conda"):
                nearest = place == "conda-nearest"
                found = _pin_one_build(source, platform, indexes, part.packages, nearest=nearest)
            elif wheels:
                wheel = place.format(version=source.version, major=major)
                with suppress(NotServedError):
                    found = pin_wheels(replace(source, pypi=(wheel,)), platform, indexes)
            if found:
                pins += [pin for pin in found if not matches(pin.package, source.exclude)]
                break
    rows = [*rows, *(added := _more_rows(source, platform, pins, rows))]
    return added + _stub_rows(source, platform, indexes, rows)


def _more_rows(
    source: Source, platform: str, pins: Sequence[Pin], rows: Sequence[Row]
) -> list[Row]:
    return rows_of(source, platform, pins, [row.component for row in rows]) if pins else []


def _stub_rows(source: Source, platform: str, indexes: Indexes, rows: Sequence[Row]) -> list[Row]:
    """Pin the stubs of the libraries that came without, each under its package's name."""
    held = {row.component for row in rows}
    pins = [
        pin
        for name, part in naming_of(source.name).component.items()
        if name in held and part.stubs and part.stubs not in held
        for pin in _pin_one_build(source, platform, indexes, [part.stubs], nearest=False)
        if not matches(pin.package, source.exclude)
    ]
    return [
        replace(row, component=pin.package, needs=())
        for pin in pins
        for row in _more_rows(source, platform, [pin], rows)
    ]


def remarks(before: Sequence[Row], rows: Sequence[Row]) -> Iterator[str]:
    """Say what the new rows of one SDK lack, and what they dropped."""
    name, version, toolkit = rows[0].name, rows[0].version, rows[0].toolkit
    for platform in dict.fromkeys(row.platform for row in rows):
        own = [row for row in rows if row.platform == platform]
        label, held = f"{name} {version} for {platform}", {row.component for row in own}
        missing = missing_components(name, platform, own)
        if missing:
            yield f"{label} lacks {', '.join(missing)}: not served by the indexes that were read"
        old = {
            row.component for row in before if (row.platform, row.toolkit) == (platform, toolkit)
        }
        if dropped := sorted(old - held - {*missing, ""}):
            yield f"{label} no longer has {', '.join(dropped)}"
        if "libc6" in held and not naming_of(name).compiler:
            yield f"{label} brings its own C library; to use the machine's, add --exclude libc6"


def _with_default_index(source: Source) -> Source:
    defaults = naming_of(source.name.lower()).index
    if not defaults or not re.fullmatch(r"[0-9]+\.[0-9]+", source.version):
        return source
    major = int(source.version.partition(".")[0])
    fitting = [key for key in defaults if int(key) <= major] or [min(defaults, key=int)]
    ((kind, spec),) = defaults[max(fitting, key=int)].items()
    return replace(source, **{kind: (spec.format(version=source.version),)})


def _origin(rows: Sequence[Row], component: str) -> list[str]:
    return [row.registry.kind if row.registry else "" for row in rows if row.component == component]


def _kept(source: Source, old: Sequence[Row], new: Sequence[Row]) -> list[Row]:
    """Keep the old rows that are not excluded, replaced, or mere parts of a replaced one."""
    replaced = {row.component for row in new}
    known = naming_of(source.name).component
    parts = {n for r in old if known and r.component in replaced for n in r.needs if n not in known}
    # Headers of the old release must not stand in for a new one.
    parts |= {
        known[row.component].stubs
        for row in new
        if row.component in known and row.sha256 not in {r.sha256 for r in old}
    } - {""}
    return [
        row
        for row in old
        if row.component not in replaced | parts
        and not (known and row.registry and matches(row.registry.package, source.exclude))
    ]


def _with_needs_held(rows: Sequence[Row]) -> list[Row]:
    held = {row.component for row in rows}
    return [replace(row, needs=tuple(n for n in row.needs if n in held)) for row in rows]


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
    if not source.apt and (source.suite or source.repository or source.keyring):
        raise ConfigError("--suite, --repository and --keyring go with --apt", "remove them")
    if source.url and len(platforms) > 1:
        raise ConfigError("one URL serves one platform", "lock each platform by itself")
    if any("://" in spec for spec in (*source.pypi, *source.conda, *source.apt)):
        raise ConfigError(
            "a package is named by a URL", "use --url for one file, or [mirrors] for an index"
        )
    # The query of --redist is not recorded.
    for url in filter(None, [source.url, source.redist.partition("?")[0], source.repository]):
        _check_url(url)
    return replace(source, name=name, platforms=platforms)


def _check_url(url: str) -> None:
    """Check a URL that goes into a committed file."""
    try:
        parts = urlsplit(url)
    except ValueError:  # whose text may quote a password
        raise ConfigError("the URL is malformed", "check it") from None
    if parts.scheme not in ("http", "https", "file"):
        raise ConfigError("the URL is not http, https or file", "write it in full")
    _refuse_credentials(url)


def _refuse_credentials(url: str) -> None:
    if redacted(url) != url:
        raise ConfigError(
            f"{redacted(url)} comes with a login, token or query, which would be committed",
            "leave that out, and put credentials in ~/.netrc; "
            "if the query is no secret, write an [[sdk]] table with `urls` and `sha256`",
        )
