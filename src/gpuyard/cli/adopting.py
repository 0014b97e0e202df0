"""Tasks that bring gpuyard to a repository and its editors."""

from pathlib import Path

from invoke import Context

from gpuyard.cli.command import command, open_workspace
from gpuyard.errors import ConfigError


@command()
def init(c: Context) -> None:
    """Write gpuyard.toml, noxfile.py and tasks.py for the CMake projects in this folder."""
    from gpuyard.cli.terminal import TerminalReporter, show_table
    from gpuyard.init.starter import start_repository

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


@command(help={"link": "also link compile_commands.json at the root to this backend's"})
def presets(c: Context, link: str = "", archs: str = "", build_type: str = "") -> None:
    """Write CMakePresets.json for each package, with one preset for each cell."""
    from gpuyard.cli.terminal import TerminalReporter, short_path
    from gpuyard.editors.presets import link_compile_commands, write_presets

    if (archs or build_type) and not link:
        raise ConfigError("--archs and --build-type choose the cell to link", "add --link BACKEND")
    workspace = open_workspace()
    if link:
        path = link_compile_commands(workspace, workspace.cells(link, archs, build_type)[0])
        print(f"linked {short_path(path)} to {path.readlink()}")
    result = write_presets(workspace)
    for path in result.written:
        print(f"wrote {short_path(path)}")
    for folder in result.refused:
        TerminalReporter().warn(
            f"{short_path(folder)} has presets of its own in both CMakePresets.json and "
            "CMakeUserPresets.json: move one away to get gpuyard's"
        )


@command()
def schema(c: Context) -> None:
    """Print the JSON Schema of gpuyard.toml."""
    from gpuyard.cli.terminal import show_json
    from gpuyard.editors.schema import config_schema

    show_json(config_schema())
