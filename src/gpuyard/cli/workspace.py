"""Open the workspace and the store for a command."""

from collections.abc import Sequence
from dataclasses import replace

from gpuyard.cli.terminal import TerminalReporter
from gpuyard.errors import ConfigError
from gpuyard.model.archs import Arch
from gpuyard.model.cells import Cell
from gpuyard.model.unused import unused_tables
from gpuyard.model.workspace import Workspace, gpuyard_home, load_workspace
from gpuyard.store.store import Store
from gpuyard.testing.runner.devices import find_devices


def _native_archs(vendor: str) -> Sequence[Arch]:
    if devices := find_devices(vendor):
        return [device.arch for device in devices]
    raise ConfigError(
        f'"native" needs a GPU, and no {vendor} device is visible', "name the architectures"
    )


def open_workspace(*, required: bool = True, runtime: bool = True) -> Workspace:
    return replace(load_workspace(find_native=_native_archs, required=required), runtime=runtime)


def warn_of_unused_tables(workspace: Workspace, in_use: Sequence[Cell] = ()) -> None:
    for warning in unused_tables(workspace, in_use):
        TerminalReporter().warn(warning)


def open_store(workspace: Workspace, *, offline: bool = False) -> Store:
    return Store(
        gpuyard_home(),
        mirrors=workspace.config.mirrors,
        offline=offline,
        reporter=TerminalReporter(),
    )
