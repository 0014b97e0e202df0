"""The `fetch-sdks` command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.cli.terminal import (
    format_json,
    format_table,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import default_downloads, named_downloads
from gpuyard.errors import ConfigError, FetchError
from gpuyard.flags import Arguments
from gpuyard.noop import NoOp, signatures
from gpuyard.store.folders import MANIFEST
from gpuyard.store.request import PrefixRequest


def fetch_sdks(args: Arguments) -> NoOp | None:
    if (args.version or args.cuda) and not args.only:
        raise ConfigError("--version and --cuda choose among an SDK's rows", "add --only NAME")
    if args.tests and args.no_runtime:
        raise ConfigError("--tests needs what --no-runtime leaves out", "drop one of them")
    workspace = replace(
        open_workspace(required=not args.only, runtime=not args.no_runtime), platforms=args.platform
    )
    store = open_store(workspace, offline=args.offline)
    wanted = (
        named_downloads(
            workspace,
            args.only,
            args.version,
            args.cuda,
            tests=args.tests,
            compiler=not args.no_compiler,
            store=store,
        )
        if args.only
        else default_downloads(
            workspace, tests=args.tests, compiler=not args.no_compiler, store=store
        )
    )
    if args.archive:
        store.adopt(args.archive, wanted.rows)
    fetched = store.fetch(wanted.sdks + wanted.stubbed)
    sdks = fetched[: len(wanted.sdks)]
    store.archives([row for row in wanted.sources if not store.has_archive(row)])
    try:
        tools = store.fetch(wanted.tools)
    except FetchError as error:
        store.reporter.warn(f"{error.message}; builds work without it")
        print(_output(_listed(wanted.sdks, sdks), [], args.json))
        return None
    output = _output(_listed(wanted.sdks, sdks), _listed(wanted.tools, tools), args.json)
    print(output)
    installed = any(backend.root for backend in workspace.backends())
    if args.archive or installed or any(row.path for row in wanted.rows):
        return None  # the answer rests on more than the store
    in_use = [prefix / MANIFEST for prefix in fetched + tools]
    in_use += [store.folders.archives / row.sha256 for row in wanted.sources]
    return NoOp(signatures([store.folders.format_file]), in_use, output)


def _output(sdks: list[dict[str, str]], tools: list[dict[str, str]], json: bool) -> str:
    if json:
        return format_json({"sdks": sdks, "tools": tools})
    rows = [list(each.values()) for each in sdks + tools]
    return format_table(["sdk", "version", "path"], rows) if rows else "no SDK is needed"


def _listed(requests: Sequence[PrefixRequest], paths: Sequence[Path]) -> list[dict[str, str]]:
    return [
        {"name": request.sdk.name, "version": request.sdk.version, "path": str(path)}
        for request, path in zip(requests, paths, strict=True)
    ]
