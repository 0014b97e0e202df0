"""The `gc` command."""

from gpuyard.cli.terminal import format_size, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import all_downloads
from gpuyard.errors import ConfigError
from gpuyard.store.collect import Needed, collect

HELP = {
    "days": "spare what was used within this many days (default: 30)",
    "dry_run": "only list what would go",
}


def gc(days: str = "30", dry_run: bool = False, json: bool = False) -> None:
    """Remove SDKs that are not in use, and that this repository does not need."""

    if not (days.isdecimal() and len(days) < 7):
        raise ConfigError(f'--days "{days}" is not a number of days', "write, say, --days 30")
    workspace = open_workspace(required=False)
    wanted = all_downloads(workspace)
    needed = Needed(wanted.requests, wanted.sources, list(workspace.config.backend))
    result = collect(open_store(workspace), needed, days=int(days), dry_run=dry_run)
    if json:
        show_json({"removed": result.removed, "freed": result.freed, "dry_run": dry_run})
        return
    for path in result.removed:
        print("would remove" if dry_run else "removed", path)
    print("would free" if dry_run else "freed", format_size(result.freed))
