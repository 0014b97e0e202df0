"""The `clean` command."""

from gpuyard.builder.folders import remove_cells
from gpuyard.cli.terminal import TerminalReporter, short_path, show_json
from gpuyard.cli.workspace import open_workspace

HELP = {"backend": "only this backend's; several with commas"}


def clean(backend: str = "", json: bool = False) -> None:
    """Remove build folders. The store and the compiler cache stay."""
    workspace = open_workspace()
    is_all = backend.lower() in ("", "all")
    backends = None if is_all else [each.name for each in workspace.named_backends(backend)]
    removed = remove_cells(workspace.root / "build", backends, TerminalReporter())
    if json:
        show_json({"removed": removed})
    else:
        print("\n".join(f"removed {short_path(path)}" for path in removed) or "nothing to remove")
