"""The `sbom` command."""

from pathlib import Path

from gpuyard.cli.cells import one_cell
from gpuyard.cli.terminal import (
    short_path,
    write_file,
)
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.flags import Arguments
from gpuyard.sbom.document import cyclonedx_json, save_in_cell


def sbom(args: Arguments) -> None:
    workspace = open_workspace()
    [cell] = one_cell(workspace, args)
    store = open_store(workspace, offline=True)
    text = cyclonedx_json(workspace, cell, store)
    if args.output:
        write_file(path := Path(args.output), text + "\n")
    elif not args.json:
        path = save_in_cell(workspace, cell, store, text)
    print(text if args.json else short_path(path))
