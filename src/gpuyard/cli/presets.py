"""The `presets` command."""

from gpuyard.cli.cells import cell_flags
from gpuyard.cli.terminal import TerminalReporter, short_path
from gpuyard.cli.workspace import open_workspace
from gpuyard.editors.presets import link_compile_commands, write_presets
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments


def presets(args: Arguments) -> None:
    if (args.archs or args.build_type or args.variant) and not args.link:
        raise ConfigError(
            "--archs, --build-type and --variant choose the cell to link", "add --link BACKEND"
        )
    workspace = open_workspace()
    if args.link:
        path = link_compile_commands(
            workspace, workspace.cells(args.link, **cell_flags(args), split=False)[0]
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
