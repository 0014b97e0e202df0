"""The `wheel` command."""

from pathlib import Path

from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import format_size, short_path, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.shipping.wheels import make_wheels

HELP = {
    "package": "only the wheel of this package; may be repeated",
    "python": "X.Y or a path, in place of the active Python; may be repeated",
    "output": "write to this directory, not dist/<cell>",
}


def wheel(
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    platform: str = "",
    python: list[str] | None = None,
    output: str = "",
    no_cache: bool = False,
    offline: bool = False,
    json: bool = False,
    no_runtime: bool = False,
) -> None:
    """Build manylinux wheels of the packages that have a pyproject.toml or a setup.py."""
    workspace = open_workspace(runtime=not no_runtime)
    cell = workspace.cell(backend, archs, build_type, platform)
    store = open_store(workspace, offline=offline)
    request = BuildRequest(workspace, store, [cell], package or (), cache=not no_cache)
    versions = [each for value in python or () for each in value.split(",")]
    paths = make_wheels(request, versions, Path(output) if output else None)
    if json:
        show_json({"wheels": [{"path": path} for path in paths]})
    for path in () if json else paths:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
