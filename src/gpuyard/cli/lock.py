"""The `lock` command."""

from pathlib import Path

from gpuyard.cli.terminal import (
    TerminalReporter,
    format_size,
    short_path,
    show_table,
)
from gpuyard.errors import ConfigError
from gpuyard.lock.indexes import open_indexes
from gpuyard.lock.lockfile import merge_rows
from gpuyard.lock.pinning import pin_rows, remarks
from gpuyard.lock.source import Source
from gpuyard.model.catalog import Catalog, read_rows
from gpuyard.model.config import FILE_NAME, LOCK_NAME, Config
from gpuyard.model.rows import HOST_PLATFORM
from gpuyard.model.tomlfile import read_toml
from gpuyard.model.workspace import find_root, gpuyard_home
from gpuyard.store.store import Store

HELP = {
    "name": "the SDK, for example cuda",
    "version": "what the config will call it, for example 13.3",
    "pypi": "a wheel or a set, for example cuda-toolkit==13.3.1; may be repeated",
    "conda": "a conda package, with its dependencies; may be repeated",
    "apt": "an apt package, with its dependencies; may be repeated",
    "redist": "the URL of one of NVIDIA's redistrib_*.json",
    "url": "the URL of one archive",
    "suite": "the apt suite, for example trixie",
    "repository": "the URL of the apt repository (default: Debian's)",
    "keyring": "a file of the OpenPGP keys that sign the apt repository (default: apt's)",
    "exclude": "a dependency to leave out, or a pattern such as 'python3*'; may be repeated",
    "platform": "for example linux-aarch64 (default: this one); may be repeated",
    "cuda": "the newest toolkit that these files serve",
    "strip_prefix": "the folder in the archives that holds the SDK",
    "license": "the licence to record, in place of the index's",
}


def lock(
    name: str,
    version: str,
    pypi: list[str] | None = None,
    conda: list[str] | None = None,
    apt: list[str] | None = None,
    redist: str = "",
    url: str = "",
    suite: str = "",
    repository: str = "",
    exclude: list[str] | None = None,
    platform: list[str] | None = None,
    cuda: str = "",
    strip_prefix: str = "",
    license: str = "",
    keyring: str = "",
) -> None:
    """Pin an SDK from its vendor's index, in gpuyard.lock."""

    source = Source(
        name=name,
        version=version,
        pypi=tuple(pypi or ()),
        conda=tuple(conda or ()),
        apt=tuple(apt or ()),
        redist=redist,
        url=url,
        suite=suite,
        repository=repository,
        exclude=tuple(exclude or ()),
        platforms=tuple(platform or [HOST_PLATFORM]),
        toolkit=cuda,
        strip_prefix=strip_prefix,
        license=license,
        keyring=keyring,
    )
    # Not the whole workspace: the config may already name the backend that this will pin.
    if not (root := find_root(Path.cwd())):
        raise ConfigError(f"no {FILE_NAME} in {Path.cwd()} or above", "`gpuyard init` writes one")
    store = Store(gpuyard_home(), mirrors=read_toml(root / FILE_NAME, Config).mirrors)
    reporter = TerminalReporter()
    path = root / LOCK_NAME
    name = name.lower()
    before = Catalog(locked=read_rows(path) if path.exists() else ()).rows(name, version)
    with open_indexes(store.mirrors, reporter, offline=store.offline) as indexes:
        rows = pin_rows(source, indexes, before)
    merge_rows(path, rows, store.home)
    show_table(
        ["component", "release", "platform", "size"],
        [
            [row.component or row.name, row.release, row.platform, format_size(row.size or 0)]
            for row in rows
        ],
    )
    reporter.note(f"pinned {name} {version} in {short_path(path)}")
    for remark in remarks(before, rows):
        reporter.note(remark)
