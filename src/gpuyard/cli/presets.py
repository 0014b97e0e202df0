"""The `presets` command."""

from gpuyard.cli.terminal import TerminalReporter, short_path
from gpuyard.cli.workspace import open_workspace
from gpuyard.editors.presets import link_compile_commands, write_presets
from gpuyard.errors import ConfigError

HELP = {
    "link": "also link compile_commands.json at the root to this backend's",
}


def presets(
    link: str = "",
    archs: str = "",
    build_type: str = "",
    platform: str = "",
) -> None:
    """Write CMakePresets.json for each package, with one preset for each cell."""

    if (archs or build_type) and not link:
        raise ConfigError("--archs and --build-type choose the cell to link", "add --link BACKEND")
    workspace = open_workspace()
    if link:
        path = link_compile_commands(
            workspace, workspace.cells(link, archs, build_type, platform)[0]
        )
        print(f"linked {short_path(path)} to {path.readlink()}")
    result = write_presets(workspace)
    for path in result.written:
        print(f"wrote {short_path(path)}")
    for folder in result.refused:
        TerminalReporter().warn(
            f"{short_path(folder)} has presets of its own in both CMakePresets.json and "
            "CMakeUserPresets.json: move one away to get gpuyard's"
        )
