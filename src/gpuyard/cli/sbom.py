"""The `sbom` command."""

from pathlib import Path

from gpuyard.cli.cells import one_cell
from gpuyard.cli.terminal import (
    short_path,
    write_file,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.flags import Arguments
from gpuyard.sbom.document import cyclonedx_json


def sbom(args: Arguments) -> None:
    workspace = open_workspace()
    [cell] = one_cell(workspace, args)
    text = cyclonedx_json(workspace, cell, open_store(workspace, offline=True))
    path = Path(args.output or workspace.cell_folder(cell) / "sbom.cdx.json")
    if args.output or not args.json:
        write_file(path, text + "\n")
    print(text if args.json else short_path(path))
