"""The `clean` command."""

from gpuyard.builder.folders import remove_cells
from gpuyard.cli.terminal import TerminalReporter, short_path, show_json
from gpuyard.cli.workspace import open_workspace
from gpuyard.flags import Arguments


def clean(args: Arguments) -> None:
    workspace = open_workspace()
    is_all = args.backend.lower() in ("", "all")
    backends = None if is_all else [each.name for each in workspace.named_backends(args.backend)]
    removed = remove_cells(workspace.root / "build", backends, TerminalReporter())
    if args.json:
        show_json({"removed": removed})
    else:
        print("\n".join(f"removed {short_path(path)}" for path in removed) or "nothing to remove")
