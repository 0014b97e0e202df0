"""The `run` command."""

import os
import sys

from gpuyard import process
from gpuyard.builder.cells import build_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.cli.exports import with_record
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import CommandNotStarted, ConfigError
from gpuyard.testing.command import resolve_command
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.shell import shell_exports


def run(
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    platform: str = "",
    no_cache: bool = False,
    offline: bool = False,
) -> None:
    """Build what is stale, then run the command after `--` in the cell's environment."""
    # Invoke joins those words into one string, which loses their quoting.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if not command:
        raise ConfigError("run needs a command", f"for example: gpuyard run {backend} -- make")
    workspace = open_workspace()
    cell = workspace.cell(backend, archs, build_type, platform)
    store = open_store(workspace, offline=offline)
    [built] = build_cells(BuildRequest(workspace, store, [cell], package or (), not no_cache))
    for warning in built.warnings:
        store.reporter.warn(warning)
    changes = with_record(shell_exports(write_files(workspace, built.toolchain, store.home)))
    env = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    argv = resolve_command(command, built, env, workspace.catalog, store)
    try:
        process.become(argv, env)
    except OSError as error:
        raise CommandNotStarted(
            f"{argv[0]} cannot be started: {error.strerror}",
            "check that it is an executable program for this machine, or a script with a #! line",
        ) from None
