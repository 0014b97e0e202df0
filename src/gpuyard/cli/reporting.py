"""Tasks that say what was shipped."""

from pathlib import Path

from invoke import Context

from gpuyard.cli.command import command, open_store, open_workspace


@command(
    help={
        "output": "write to this file, not build/<cell>/sbom.cdx.json",
        "json": "print the document; it is then written only to --output",
    }
)
def sbom(
    c: Context,
    backend: str,
    archs: str = "",
    build_type: str = "",
    output: str = "",
    json: bool = False,
) -> None:
    """Write CycloneDX for a cell: its packages, SDK components and third-party sources."""
    from gpuyard.cli.terminal import short_path
    from gpuyard.sbom.document import cyclonedx_json

    workspace = open_workspace()
    cell = workspace.cell(backend, archs, build_type)
    text = cyclonedx_json(workspace, cell, open_store(workspace, offline=True))
    path = Path(output or workspace.cell_folder(cell) / "sbom.cdx.json")
    if output or not json:
        _write(path, text + "\n")
    print(text if json else short_path(path))


@command(help={"output": "write to this file, not build/report.html"})
def report(c: Context, output: str = "", json: bool = False) -> None:
    """Write one HTML page on the built cells: binaries, GPUs, tests and build times."""
    from gpuyard.cli.terminal import TerminalReporter, short_path, show_json
    from gpuyard.report.cells import survey
    from gpuyard.report.page import render_page, report_document

    workspace = open_workspace()
    cells = survey(workspace, TerminalReporter())
    path = Path(output or workspace.root / "build" / "report.html").absolute()
    _write(path, render_page(cells))
    if json:
        show_json(report_document(cells, path))
    else:
        print(short_path(path))


def _write(path: Path, text: str) -> None:
    """In place, not by a rename, since the path may be a pipe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="replace")
