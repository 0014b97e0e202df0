"""The `lock` command."""

from itertools import product
from pathlib import Path

from msgspec.structs import replace

from gpuyard.builder.pinning import pin_sources
from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import (
    TerminalReporter,
    format_size,
    short_path,
    show_table,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments
from gpuyard.lock.indexes import open_indexes
from gpuyard.lock.lockfile import merge_rows, replace_sources
from gpuyard.lock.pinning import pin_rows, remarks
from gpuyard.lock.source import Source
from gpuyard.model.catalog import Catalog, read_rows
from gpuyard.model.config import FILE_NAME, LOCK_NAME, Config
from gpuyard.model.defines import parse_defines
from gpuyard.model.rows import HOST_PLATFORM
from gpuyard.model.tomlfile import read_toml
from gpuyard.model.workspace import find_root, gpuyard_home
from gpuyard.store.store import Store


def lock(args: Arguments) -> None:
    if args.sources:
        _lock_sources(args)
    elif args.D or args.no_cache:
        raise ConfigError("-D and --no-cache go with --sources", "remove them")
    else:
        _lock_sdk(args)


def _lock_sources(args: Arguments) -> None:
    if any(
        text for key, text in args.texts.items() if key not in ("sources", "name", "D", "no_cache")
    ):
        raise ConfigError(
            "--sources takes only backends, -D and --no-cache", "pin an SDK in another run"
        )
    workspace = open_workspace()
    store, path = open_store(workspace), workspace.root / LOCK_NAME
    names = [backend.name for backend in workspace.named_backends(args.name or "all")]
    for name in (name for name in names if name not in workspace.config.backend):
        raise ConfigError(f"{FILE_NAME} has no backend {name}", "name one that it has")
    # One of each kind. Those that differ only in their architectures count as the same.
    cells = {
        (cell.backend, cell.build_type, cell.variant.name): cell
        for name in names
        for cell in workspace.matrix_cells(name)
    }
    staying = workspace.config.backend.keys() - ([] if args.D else names)
    users = {f"{backend}/{package}" for backend in staying for package in workspace.config.package}
    kept = [replace(it, used_by=tuple(users.intersection(it.used_by))) for it in workspace.sources]
    request = BuildRequest(
        workspace,
        store,
        list(cells.values()),
        cache=not args.no_cache,
        defines=parse_defines(args.D),
    )
    if not (pins := pin_sources(request, kept)) and not workspace.sources:
        store.reporter.note("no package downloads anything that can be pinned")
        return
    replace_sources(path, pins, store.home)
    show_table(
        ["source", "version", "used by", "size"],
        [[it.name, it.version, " ".join(it.used_by), format_size(it.size or 0)] for it in pins],
    )
    store.reporter.note(f"pinned the packages' sources in {short_path(path)}")
    for old, new in product(workspace.sources, pins):
        if (
            old.origin == new.origin
            and old.sha256 != new.sha256
            and {*old.used_by} & {*new.used_by}
        ):
            store.reporter.warn(
                f"{new.label} has changed at its origin, "
                f"from {old.commit or old.sha256} to {new.commit or new.sha256}"
            )


def _lock_sdk(args: Arguments) -> None:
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
