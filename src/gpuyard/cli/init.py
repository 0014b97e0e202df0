"""The `init` command."""

from pathlib import Path

from gpuyard.cli.terminal import (
    TerminalReporter,
    show_table,
)
from gpuyard.flags import Arguments
from gpuyard.init.starter import start_repository


def init(args: Arguments) -> None:
    start = start_repository(Path.cwd())
    rows = []
    for name, table in start.config.package.items():
        vendors = "all" if table.vendors is None else " ".join(table.vendors)
        rows.append([name, table.path, vendors, " ".join(table.libs)])
    show_table(["package", "path", "vendors", "libs"], rows)
    print(f"\nwrote {', '.join(start.written) or 'nothing'}")
    for name, lines in start.additions.items():
        print(f"\n{name} exists and is unchanged. Add to its end:\n\n{lines}", end="")
    if "gpuyard.toml" in start.written and not start.additions:
        print(f"next: nox -s build-{next(iter(start.config.backend))}")
    for warning in start.warnings:
        TerminalReporter().warn(warning)
