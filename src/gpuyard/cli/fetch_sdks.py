"""The `fetch-sdks` command."""

from collections.abc import Sequence
from pathlib import Path

from gpuyard.builder.downloads import default_downloads, named_downloads
from gpuyard.cli.terminal import (
    show_json,
    show_table,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import ConfigError, FetchError
from gpuyard.store.folders import MANIFEST
from gpuyard.store.receipt import Answer, Receipt
from gpuyard.store.request import PrefixRequest

HELP = {
    "only": "only this backend or SDK; may be repeated",
    "archive": "a file downloaded by hand, known by its hash; may be repeated",
    "tests": "also the SDKs that only tests need (test_libs)",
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
) -> None:
    """Download, verify and unpack what the default backends need."""

    if (version or cuda) and not only:
        raise ConfigError("--version and --cuda choose among an SDK's rows", "add --only NAME")
    receipt = None if only or archive or tests else Receipt(Path.cwd())
    if not (receipt and (answer := receipt.answer())):
        answer, stamps = _fetch(
            only or [], version, cuda, archive or [], tests=tests, offline=offline
        )
        if receipt and stamps:
            receipt.keep(answer, stamps)
    if json:
        show_json(answer)
    elif listed := answer["sdks"] + answer["tools"]:
        show_table(["sdk", "version", "path"], [list(each.values()) for each in listed])
    else:
        print("no SDK is needed")


def _fetch(
    only: list[str], version: str, cuda: str, by_hand: list[str], *, tests: bool, offline: bool
) -> tuple[Answer, list[Path]]:
    """Also returns the files that show all to be there; none, if more than the store counts."""

    workspace = open_workspace(required=not only)
    wanted = (
        named_downloads(workspace, only, version, cuda, tests=tests)
        if only
        else default_downloads(workspace, tests=tests)
    )
    store = open_store(workspace, offline=offline)
    if by_hand:
        store.adopt(by_hand, wanted.rows)
    sdks = store.fetch(wanted.sdks)
    store.archives([row for row in wanted.sources if not store.has_archive(row)])
    try:
        tools = store.fetch(wanted.tools)
    except FetchError as error:
        store.reporter.warn(f"{error.message}; builds work without it")
        return {"sdks": _listed(wanted.sdks, sdks), "tools": []}, []
    answer = {"sdks": _listed(wanted.sdks, sdks), "tools": _listed(wanted.tools, tools)}
    installed = any(backend.root for backend in workspace.backends(only_default=True))
    if installed or any(row.path for row in wanted.rows):
        return answer, []
    archives = [store.folders.archives / row.sha256 for row in wanted.sources]
    manifests = [prefix / MANIFEST for prefix in sdks + tools]
    return answer, [store.folders.format_file, *manifests, *archives]


def _listed(requests: Sequence[PrefixRequest], paths: Sequence[Path]) -> list[dict[str, str]]:
    return [
        {"name": request.sdk.name, "version": request.sdk.version, "path": str(path)}
        for request, path in zip(requests, paths, strict=True)
    ]
