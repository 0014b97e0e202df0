"""The `matrix` command."""

from gpuyard.ci.pipelines import choose_cells
from gpuyard.cli.terminal import (
    TerminalReporter,
    cell_document,
    names,
    show_json,
    show_table,
)
from gpuyard.cli.workspace import open_workspace

HELP = {
    "since": "keep only what the changes since this Git commit can affect",
    "pull_request": "the small matrix, in place of the full one",
}


def matrix(since: str = "", pull_request: bool = False, json: bool = False) -> None:
    """List the cells and their packages, without the network."""

    cells = choose_cells(
        open_workspace(), pull_request=pull_request, since=since, reporter=TerminalReporter()
    )
    if json:
        show_json({"cells": [cell_document(cell) | {"packages": cells[cell]} for cell in cells]})
        return
    show_table(
        ["backend", "build type", "architectures", "packages"],
        [
            [cell.backend.label, cell.build_type, " ".join(names(cell.archs)), " ".join(parts)]
            for cell, parts in cells.items()
        ],
    )
