"""The `dist` command."""

from pathlib import Path

from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.shipping.archive import make_archive

HELP = {
    "output": "write to this file, not dist/<cell>.tar.gz",
    "with_libs": "pack the vendor's libraries too",
}


def dist(
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    platform: str = "",
    output: str = "",
    with_libs: bool = False,
    no_cache: bool = False,
    offline: bool = False,
    json: bool = False,
    no_runtime: bool = False,
) -> None:
    """Pack what a cell installs as a relocatable, reproducible .tar.gz."""
    workspace = open_workspace(runtime=not no_runtime, with_libs=with_libs)
    cell = workspace.cell(backend, archs, build_type, platform)
    store = open_store(workspace, offline=offline)
    request = BuildRequest(workspace, store, [cell], package or (), cache=not no_cache)
    target = Path(output) if output else None
    path = make_archive(request, target, with_libs=with_libs)
    if json:
        show_json({"path": path})
    else:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
