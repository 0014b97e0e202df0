"""The `report` command."""

from pathlib import Path

from gpuyard.cli.terminal import (
    TerminalReporter,
    short_path,
    show_json,
    write_file,
)
from gpuyard.cli.workspace import open_workspace
from gpuyard.report.cells import collect_cells
from gpuyard.report.page import render_page, report_document

HELP = {
    "output": "write to this file, not build/report.html",
}


def report(output: str = "", json: bool = False) -> None:
    """Write one HTML page on the built cells: binaries, GPUs, tests and build times."""

    workspace = open_workspace()
    cells = collect_cells(workspace, TerminalReporter())
    path = Path(output or workspace.root / "build" / "report.html").absolute()
    write_file(path, render_page(cells))
    if json:
        show_json(report_document(cells, path))
    else:
        print(short_path(path))
