"""The `gc` command."""

from gpuyard.cli.terminal import format_size, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import all_downloads
from gpuyard.flags import Arguments
from gpuyard.model.wheels import parse_torch
from gpuyard.store.collect import Needed, collect
from gpuyard.toolchain.torches import site_prefix


def gc(args: Arguments) -> None:
    workspace = open_workspace(required=False)
    wanted = all_downloads(workspace)
    torches = tuple(site_prefix(parse_torch(it)) for it in workspace.config.wheel.torch)
    needed = Needed(wanted.requests, wanted.sources, list(workspace.config.backend), torches)
    result = collect(open_store(workspace), needed, days=args.days, dry_run=args.dry_run)
    if args.json:
        show_json({"removed": result.removed, "freed": result.freed, "dry_run": args.dry_run})
        return
    for path in result.removed:
        print("would remove" if args.dry_run else "removed", path)
    print("would free" if args.dry_run else "freed", format_size(result.freed))
