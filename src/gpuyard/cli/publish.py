"""The `publish` command."""

from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import show_json, show_table
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.shipping.publish import publish_cells

HELP = {
    "backend": "for example rocm-5.7; several with commas, or `all`",
}


def publish(
    backend: str,
    archs: str = "",
    build_type: str = "",
    no_cache: bool = False,
    json: bool = False,
    platform: str = "",
) -> None:
    """Build a backend, and upload its Conan packages to the configured remote."""

    workspace = open_workspace()
    cells = [
        cell
        for chosen in workspace.named_backends(backend)
        for cell in workspace.cells(chosen.name, archs, build_type, platform)
    ]
    published = publish_cells(
        BuildRequest(workspace, open_store(workspace), cells, cache=not no_cache)
    )
    rows = [
        (cell.name, binary.reference)
        for cell, binaries in published.binaries.items()
        for binary in binaries
    ]
    if json:
        packages = [{"cell": cell, "reference": reference} for cell, reference in rows]
        show_json({"remote": published.remote, "packages": packages})
    else:
        show_table(["cell", f"on {published.remote}"], rows)
