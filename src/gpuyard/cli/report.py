"""The `report` command."""

from pathlib import Path

from gpuyard.cli.terminal import (
    TerminalReporter,
    short_path,
    show_json,
    write_file,
)
from gpuyard.cli.workspace import open_workspace
from gpuyard.flags import Arguments
from gpuyard.report.cells import collect_cells
from gpuyard.report.page import render_page, report_document


def report(args: Arguments) -> None:
    workspace = open_workspace()
    cells = collect_cells(workspace, TerminalReporter())
    path = Path(args.output or workspace.root / "build" / "report.html").absolute()
    write_file(path, render_page(cells))
    if args.json:
        show_json(report_document(cells, path))
    else:
        print(short_path(path))
