"""The `fetch-sdks` command."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuyard.cli.terminal import (
    show_json,
    show_table,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import default_downloads, named_downloads
from gpuyard.errors import ConfigError, FetchError
from gpuyard.noop import NoOp, signatures
from gpuyard.store.folders import MANIFEST
from gpuyard.store.request import PrefixRequest

HELP = {
    "only": "only this backend or SDK; may be repeated",
    "archive": "a file downloaded by hand, known by its hash; may be repeated",
    "tests": "also the SDKs that only tests need (test_libs)",
    "no_compiler": "leave out the pinned host toolchain, on a machine that only runs bundles",
    "version": "the SDK's version, in place of the default",
    "cuda": "the CUDA toolkit (X.Y) that the SDK is to serve",
}


def fetch_sdks(
    only: list[str] | None = None,
    version: str = "",
    cuda: str = "",
    archive: list[str] | None = None,
    tests: bool = False,
    offline: bool = False,
    json: bool = False,
    platform: str = "",
    no_compiler: bool = False,
    no_runtime: bool = False,
) -> NoOp | None:
    """Download, verify and unpack what the default backends need."""
    if (version or cuda) and not only:
        raise ConfigError("--version and --cuda choose among an SDK's rows", "add --only NAME")
    if tests and no_runtime:
        raise ConfigError("--tests needs what --no-runtime leaves out", "drop one of them")
    workspace = replace(
        open_workspace(required=not only, runtime=not no_runtime), platforms=platform
    )
    store = open_store(workspace, offline=offline)
    wanted = (
        named_downloads(
            workspace, only, version, cuda, tests=tests, compiler=not no_compiler, store=store
        )
        if only
        else default_downloads(workspace, tests=tests, compiler=not no_compiler, store=store)
    )
    if archive:
        store.adopt(archive, wanted.rows)
    sdks = store.fetch(wanted.sdks)
    store.archives([row for row in wanted.sources if not store.has_archive(row)])
    try:
        tools = store.fetch(wanted.tools)
    except FetchError as error:
        store.reporter.warn(f"{error.message}; builds work without it")
        _show(_listed(wanted.sdks, sdks), [], json)
        return None
    show = partial(_show, _listed(wanted.sdks, sdks), _listed(wanted.tools, tools))
    show(json)
    installed = any(backend.root for backend in workspace.backends())
    if archive or installed or any(row.path for row in wanted.rows):
        return None  # the answer rests on more than the store
    in_use = [prefix / MANIFEST for prefix in sdks + tools]
    in_use += [store.folders.archives / row.sha256 for row in wanted.sources]
    return NoOp(signatures([store.folders.format_file]), in_use, show)


def _show(sdks: list[dict[str, str]], tools: list[dict[str, str]], json: bool) -> None:
    if json:
        show_json({"sdks": sdks, "tools": tools})
    elif sdks or tools:
        show_table(["sdk", "version", "path"], [list(each.values()) for each in sdks + tools])
    else:
        print("no SDK is needed")


def _listed(requests: Sequence[PrefixRequest], paths: Sequence[Path]) -> list[dict[str, str]]:
    return [
        {"name": request.sdk.name, "version": request.sdk.version, "path": str(path)}
        for request, path in zip(requests, paths, strict=True)
    ]
