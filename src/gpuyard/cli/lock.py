"""The `lock` command."""

from pathlib import Path

from gpuyard.cli.terminal import (
    TerminalReporter,
    format_size,
    short_path,
    show_table,
)
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments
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


def lock(args: Arguments) -> None:
    name = args.name
    source = Source(
        name=name,
        version=args.version,
        pypi=tuple(args.pypi),
        conda=tuple(args.conda),
        apt=tuple(args.apt),
        redist=args.redist,
        url=args.url,
        suite=args.suite,
        repository=args.repository,
        exclude=tuple(args.exclude),
        platforms=tuple(args.platform or [HOST_PLATFORM]),
        toolkit=args.cuda,
        strip_prefix=args.strip_prefix,
        license=args.license,
        keyring=args.keyring,
    )
    # Not the whole workspace: the config may already name the backend that this will pin.
    if not (root := find_root(Path.cwd())):
        raise ConfigError(f"no {FILE_NAME} in {Path.cwd()} or above", "`gpuyard init` writes one")
    store = Store(gpuyard_home(), mirrors=read_toml(root / FILE_NAME, Config).mirrors)
    reporter = TerminalReporter()
    path = root / LOCK_NAME
    name = name.lower()
    before = Catalog(locked=read_rows(path) if path.exists() else ()).rows(name, args.version)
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
    reporter.note(f"pinned {name} {args.version} in {short_path(path)}")
    for remark in remarks(before, rows):
        reporter.note(remark)
