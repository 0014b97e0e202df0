"""Fetch SDKs, and look after the store."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from invoke import Context

from gpuyard.cli.command import command, open_store, open_workspace
from gpuyard.errors import ConfigError, FetchError

if TYPE_CHECKING:
    from pathlib import Path

    from gpuyard.model.rows import Row
    from gpuyard.store.receipt import Answer
    from gpuyard.store.request import PrefixRequest

_ROW_HELP = {
    "version": "the SDK's version, in place of the default",
    "cuda": "the CUDA toolkit (X.Y) that the SDK is to serve",
}
_DAMAGE_SHOWN = 50


@command(
    iterable=["only", "archive"],
    help={
        "only": "only this backend or SDK; may be repeated",
        "archive": "a file downloaded by hand, known by its hash; may be repeated",
        "tests": "also the SDKs that only tests need (test_libs)",
        **_ROW_HELP,
    },
)
def fetch_sdks(
    c: Context,
    only: list[str] | None = None,
    version: str = "",
    cuda: str = "",
    archive: list[str] | None = None,
    tests: bool = False,
    offline: bool = False,
    json: bool = False,
) -> None:
    """Download, verify and unpack what the default backends need."""
    from pathlib import Path

    from gpuyard.cli.terminal import show_json, show_table
    from gpuyard.store.receipt import Receipt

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
) -> tuple["Answer", list["Path"]]:
    """Also returns the files that show all to be there; none, if more than the store counts."""
    from gpuyard.builder.downloads import default_downloads, named_downloads
    from gpuyard.store.folders import MANIFEST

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


def _listed(requests: Sequence["PrefixRequest"], paths: Sequence["Path"]) -> list[dict[str, str]]:
    return [
        {"name": request.sdk.name, "version": request.sdk.version, "path": str(path)}
        for request, path in zip(requests, paths, strict=True)
    ]


@command(help={"name": "the SDK or backend", "platform": "for example windows-x86_64", **_ROW_HELP})
def sdk_info(
    c: Context, name: str, version: str = "", cuda: str = "", platform: str = "", json: bool = False
) -> None:
    """Show the pinned files of an SDK, without the network."""
    from gpuyard.cli.terminal import show_json, show_table
    from gpuyard.model.cells import split_backend_name

    catalog = open_workspace(required=False).catalog
    name, release = split_backend_name(name.lower()) or (name, "")
    # The toolkit that serves a CUDA version is that version.
    version = version or release or (cuda if name.lower() == "cuda" else "")
    sdk = catalog.resolve(name, version, cuda=cuda, platform=platform)
    rows = [_described(row) for row in sdk.rows]
    head = {"name": sdk.name, "version": sdk.version}
    if json:
        several = {"urls": [], "sha256": "", "strip_prefix": "", "components": rows}
        show_json(head | (rows[0] if len(rows) == 1 else several))
    elif len(rows) == 1:
        for key, value in (head | rows[0] | {"urls": None, "registry": None}).items():
            if value:
                print(f"{key}: {value}")
        print(f"source: {_source(sdk.rows[0])}")
    else:
        print(sdk.name, sdk.version)
        table = [(row.component, row.release, row.sha256, _source(row)) for row in sdk.rows]
        show_table(["component", "release", "sha256", "source"], table)


def _described(row: "Row") -> dict[str, object]:
    from gpuyard.store.download.addresses import redacted

    optional = ("component", "release", "platform", "cuda", "registry", "path", "size", "license")
    return {
        "urls": [redacted(url) for url in row.urls],
        "sha256": row.sha256,
        "strip_prefix": row.strip_prefix,
    } | {key: value for key in optional if (value := getattr(row, key))}


def _source(row: "Row") -> str:
    from gpuyard.store.download.addresses import redacted

    if row.registry and not row.path:
        return f"{row.registry.kind}: {row.registry.file}"
    return row.path or " ".join(map(redacted, row.urls))


@command(help={"repair": "mend what is damaged, downloading again if need be"})
def verify_sdks(
    c: Context, repair: bool = False, offline: bool = False, json: bool = False
) -> None:
    """Check every file in the store."""
    from gpuyard.builder.downloads import all_downloads
    from gpuyard.cli.terminal import show_json
    from gpuyard.store import verify

    workspace = open_workspace(required=False)
    store = open_store(workspace, offline=offline)
    if repair:
        known = all_downloads(workspace)
        findings = verify.repair(store, known.requests, known.sources)
    else:
        findings = verify.verify(store.folders)
    damage = findings.damage
    if json:
        listed = [{"path": each.path, "problem": each.problem} for each in damage]
        show_json({"files": findings.files, "damaged": listed, "repaired": repair and bool(damage)})
    else:
        for each in damage[:_DAMAGE_SHOWN]:
            print(f"{'repaired' if repair else 'damaged'}: {each.path}: {each.problem}")
        if repair or not damage:
            print(f"{findings.files} files checked, {len(damage) or 'none'} needed repair")
    if damage and not repair:
        more = f" and {len(damage) - 1} more" if len(damage) > 1 else ""
        raise FetchError(
            f"the store is damaged: {damage[0].path}{more}", "run `gpuyard verify-sdks --repair`"
        )


@command(
    help={
        "days": "spare what was used within this many days (default: 30)",
        "dry_run": "only list what would go",
    }
)
def gc(c: Context, days: str = "30", dry_run: bool = False, json: bool = False) -> None:
    """Remove SDKs that are not in use, and that this repository does not need."""
    from gpuyard.builder.downloads import all_downloads
    from gpuyard.cli.terminal import format_size, show_json
    from gpuyard.store.collect import Needed, collect

    if not (days.isdecimal() and len(days) < 7):
        raise ConfigError(f'--days "{days}" is not a number of days', "write, say, --days 30")
    workspace = open_workspace(required=False)
    wanted = all_downloads(workspace)
    needed = Needed(wanted.requests, wanted.sources, list(workspace.config.backend))
    result = collect(open_store(workspace), needed, days=int(days), dry_run=dry_run)
    if json:
        show_json({"removed": result.removed, "freed": result.freed, "dry_run": dry_run})
        return
    for path in result.removed:
        print("would remove" if dry_run else "removed", path)
    print("would free" if dry_run else "freed", format_size(result.freed))


@command(help={"dir": "the folder to fill; what it already holds is kept"})
def mirror(c: Context, dir: str, offline: bool = False, json: bool = False) -> None:
    """Copy every archive that this repository needs to a folder, for a site with no network."""
    import shlex

    from gpuyard.builder.downloads import all_downloads
    from gpuyard.cli.terminal import format_size, show_json
    from gpuyard.model.paths import user_path
    from gpuyard.store.mirror import write_mirror

    workspace = open_workspace()
    folder = user_path(dir).resolve()
    store = open_store(workspace, offline=offline)
    files = write_mirror(store, all_downloads(workspace).rows, folder)
    size = sum(file.stat().st_size for file in files)
    if json:
        show_json({"path": folder, "files": len(files), "size": size})
    else:
        print(f"{len(files)} files, {format_size(size)}; to use them:")
        print(f"  export GPUYARD_MIRROR_ARCHIVES={shlex.quote(str(folder))} GPUYARD_OFFLINE=1")
