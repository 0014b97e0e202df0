"""The `mirror` command."""

import shlex

from gpuyard.cli.terminal import format_size, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import all_downloads
from gpuyard.flags import Arguments
from gpuyard.model.paths import user_path
from gpuyard.store.mirror import write_mirror


def mirror(args: Arguments) -> None:
    workspace = open_workspace()
    folder = user_path(args.dir).resolve()
    store = open_store(workspace, offline=args.offline)
    files = write_mirror(store, all_downloads(workspace).rows, folder)
    size = sum(file.stat().st_size for file in files)
    if args.json:
        show_json({"path": folder, "files": len(files), "size": size})
    else:
        print(f"{len(files)} files, {format_size(size)}; to use them:")
        print(f"  export GPUYARD_MIRROR_ARCHIVES={shlex.quote(str(folder))} GPUYARD_OFFLINE=1")
