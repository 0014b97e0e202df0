"""The `mirror` command."""

import shlex

from gpuyard.cli.terminal import format_size, show_json
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.downloads import all_downloads
from gpuyard.model.paths import user_path
from gpuyard.store.mirror import write_mirror

HELP = {
    "dir": "the folder to fill; what it already holds is kept",
}


def mirror(dir: str, offline: bool = False, json: bool = False) -> None:
    """Copy every archive that this repository needs to a folder, for a site with no network."""

    workspace = open_workspace()
    folder = user_path(dir).resolve()
    store = open_store(workspace, offline=offline)
    files = write_mirror(store, all_downloads(workspace).rows, folder)
    size = sum(file.stat().st_size for file in files)
    if json:
        show_json({"path": folder, "files": len(files), "size": size})
    else:
        print(f"{len(files)} files, {format_size(size)}; to use them:")
        print(f"  export GPUYARD_MIRROR_ARCHIVES={shlex.quote(str(folder))} GPUYARD_OFFLINE=1")
