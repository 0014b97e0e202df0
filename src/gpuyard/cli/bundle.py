"""The `bundle` command."""

from pathlib import Path

from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.testing.bundling import make_bundle
from gpuyard.testing.planning import prepare

HELP = {
    "package": "only the tests of this package or recipe; may be repeated",
    "output": "where to write it",
    "with_libs": "pack the vendor's libraries too",
}


def bundle(
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    output: str = "",
    with_libs: bool = False,
    no_cache: bool = False,
    offline: bool = False,
    json: bool = False,
    platform: str = "",
    no_runtime: bool = False,
) -> None:
    """Pack binaries and tests into one file that runs on a GPU machine with Python alone."""
    workspace = open_workspace(runtime=not no_runtime, with_libs=with_libs)
    cell = workspace.cell(backend, archs, build_type, platform)
    store = open_store(workspace, offline=offline)
    request = BuildRequest(workspace, store, [cell], package or (), cache=not no_cache)
    target = Path(output) if output else None
    with prepare(request, elsewhere=with_libs) as [planned]:
        path = make_bundle(planned, workspace, store, target, with_libs=with_libs)
    if json:
        show_json({"path": path, "size": path.stat().st_size})
    else:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
