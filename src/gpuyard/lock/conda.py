"""Pin conda packages and what they depend on."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace
from rattler import (
    Channel,
    MatchSpec,
    SparseRepoData,
    Version,
    VersionSpec,
    solve_with_sparse_repodata,
)
from rattler.exceptions import InvalidMatchSpecError, SolverError

from gpuyard.errors import ConfigError, FetchError, choices_hint
from gpuyard.lock.components import is_wanted, naming_of
from gpuyard.lock.indexes import Indexes, wrap_parse_errors
from gpuyard.lock.source import PLATFORMS, Pin, Source
from gpuyard.model.rows import RegistryFile
from gpuyard.model.versions import parse_version


class _Build(msgspec.Struct, omit_defaults=True):
    name: str
    version: str
    build: str
    build_number: int
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    track_features: str | tuple[str, ...] | None = None
    timestamp: int | None = None
    sha256: str | None = None
    size: int | None = None
    license: str | None = None


class _Repodata(msgspec.Struct):
    """Only `.conda` files: the store does not read the older `.tar.bz2`."""

    records: dict[str, _Build] = msgspec.field(name="packages.conda", default_factory=dict)


# By package name, then by `<subdir>/<file>`.
_Builds = dict[str, dict[str, _Build]]


def pin_conda(source: Source, platform: str, indexes: Indexes) -> list[Pin]:
    subdirs = (PLATFORMS[platform].conda, "noarch")
    records = _read(subdirs, indexes)
    for name in map(_name, source.conda):
        if name not in records:
            raise ConfigError(f'the channel has no package "{name}"', choices_hint(name, records))
    specs, left_out = list(source.conda), []
    naming = naming_of(source.name)
    for extra in naming.conda_extras:
        if not _built_for(source.version, naming.version_package, records.get(extra, {})):
            # The rest of its component is of no use without it.
            left_out += [c.packages for c in naming.component.values() if extra in c.packages]
        elif is_wanted(source, extra) and not source.supplement:
            specs.append(extra)
    records = _reachable(source, records, map(_name, specs))
    return [
        _pin(file, records[name][file])
        for name, file in _solve(specs, records, subdirs)
        if name in map(_name, specs) or not any(name in packages for packages in left_out)
    ]


def pin_one_build(
    source: Source, platform: str, indexes: Indexes, patterns: Sequence[str], *, nearest: bool
) -> list[Pin]:
    """Pin the newest build for the toolkit's version, without its dependencies.

    With `nearest`, take one for the next later minor version, or else the next earlier one.
    """
    subdir = PLATFORMS[platform].conda
    records = _read((subdir, "noarch"), indexes)
    builds = {
        file: build
        for pattern in patterns
        for file, build in records.get(pattern.replace("*", subdir), {}).items()
        if "python_abi" not in map(_name, build.depends)  # it would need conda's Python
    }
    major, minor = parse_version(source.version)[:2]
    minors = [*range(minor + 1, 10), *reversed(range(minor))] if nearest else [minor]
    for version in (f"{major}.{each}" for each in minors):
        if fitting := _built_for(version, naming_of(source.name).version_package, builds):
            file = max(fitting, key=lambda f: (Version(builds[f].version), builds[f].build_number))
            return [_pin(file, builds[file])]
    return []


def _built_for(version: str, version_package: str, builds: dict[str, _Build]) -> list[str]:
    """List the files whose dependency on the toolkit's version admits `version`."""
    return [
        file
        for file, build in builds.items()
        for spec in build.depends
        if _name(spec) == version_package
        and VersionSpec(spec.removeprefix(version_package).strip() or "*").matches(Version(version))
    ]


def _pin(file: str, build: _Build) -> Pin:
    return Pin(
        build.name,
        build.version,
        build.sha256 or "",
        build.size,
        RegistryFile("conda", build.name, file),
        needs=tuple(sorted(map(_name, build.depends))),
        license=build.license or "",
    )


def _name(spec: str) -> str:
    return re.split(r"[\s=<>!~\[]", spec.strip(), maxsplit=1)[0].lower()


@lru_cache(maxsize=1)  # the real index is hundreds of megabytes
def _read(subdirs: tuple[str, ...], indexes: Indexes) -> _Builds:
    records: _Builds = defaultdict(dict)
    for subdir in subdirs:
        names = [f"{subdir}/repodata.json.zst", f"{subdir}/repodata.json"]
        document = indexes.first(indexes.addresses("conda"), names)
        with wrap_parse_errors(document.url, "a conda index"):
            repodata = msgspec.json.decode(document.unpacked(), type=_Repodata)
        for file, record in repodata.records.items():
            if record.sha256:
                records[record.name][f"{subdir}/{file}"] = record
    return dict(records)


def _reachable(source: Source, records: _Builds, roots: Iterable[str]) -> _Builds:
    """Keep what the roots may need, less unwanted and virtual packages (`__glibc`)."""
    reached: _Builds = {}
    named = set(roots)
    pending = list(named)
    while pending:
        if (name := pending.pop()) in reached:
            continue
        versions = records.get(name, {})
        asked = {_name(spec) for record in versions.values() for spec in record.depends}
        kept = {n for n in asked if n in named or (not n.startswith("__") and is_wanted(source, n))}
        reached[name] = {
            file: replace(record, depends=tuple(s for s in record.depends if _name(s) in kept))
            for file, record in versions.items()
        }
        pending += kept
    return reached


def _solve(specs: list[str], records: _Builds, subdirs: Iterable[str]) -> list[tuple[str, str]]:
    files = {file: record for versions in records.values() for file, record in versions.items()}
    with TemporaryDirectory() as folder:
        repodata = []
        for subdir in subdirs:
            own = {Path(f).name: r for f, r in files.items() if f.startswith(f"{subdir}/")}
            path = Path(folder, f"{subdir}.json")
            path.write_bytes(msgspec.json.encode(_Repodata(own)))
            repodata.append(SparseRepoData(Channel("index"), subdir, path))
        try:
            solved = asyncio.run(solve_with_sparse_repodata(list(map(MatchSpec, specs)), repodata))
        except InvalidMatchSpecError as error:
            raise ConfigError(f"not a conda package: {error}", "write NAME=VERSION") from None
        except SolverError as error:
            raise ConfigError(
                str(error).strip(), "name other versions, or --exclude what the host supplies"
            ) from None
        except OSError as error:
            raise FetchError(f"the channel's index is damaged: {error}", "try another") from None
        finally:
            # rattler's thread still runs after it has answered, and aborts a Python that exits.
            time.sleep(0.1)
    return [(one.name.normalized, f"{one.subdir}/{one.file_name}") for one in solved]
