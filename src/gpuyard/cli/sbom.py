"""The `sbom` command."""

from pathlib import Path

from gpuyard.cli.terminal import (
    short_path,
    write_file,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.sbom.document import cyclonedx_json

HELP = {
    "output": "write to this file, not build/<cell>/sbom.cdx.json",
    "json": "print the document; it is then written only to --output",
}


def sbom(
    backend: str,
    archs: str = "",
    build_type: str = "",
    output: str = "",
    json: bool = False,
    platform: str = "",
) -> None:
    """Write CycloneDX for a cell: its packages, SDK components and third-party sources."""

    workspace = open_workspace()
    cell = workspace.cell(backend, archs, build_type, platform)
    text = cyclonedx_json(workspace, cell, open_store(workspace, offline=True))
    path = Path(output or workspace.cell_folder(cell) / "sbom.cdx.json")
    if output or not json:
        write_file(path, text + "\n")
    print(text if json else short_path(path))
