"""The `matrix` command."""

from gpuyard.ci.pipelines import choose_cells
from gpuyard.cli.terminal import (
    TerminalReporter,
    cell_document,
    names,
    show_json,
    show_table,
)
from gpuyard.cli.workspace import open_workspace, warn_of_unused_tables
from gpuyard.flags import Arguments


def matrix(args: Arguments) -> None:
    workspace = open_workspace()
    warn_of_unused_tables(workspace)
    cells = choose_cells(
        workspace,
        pull_request=args.pull_request,
        since=args.since,
        reporter=TerminalReporter(),
    )
    if args.json:
        show_json({"cells": [cell_document(cell) | {"packages": cells[cell]} for cell in cells]})
        return
    show_table(
        ["backend", "build type", "architectures", "packages"],
        [
            [cell.backend.label, cell.kind, " ".join(names(cell.archs)), " ".join(parts)]
            for cell, parts in cells.items()
        ],
    )
