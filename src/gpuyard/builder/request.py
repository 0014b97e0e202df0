"""What a command asks to have built."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.model.cells import Cell
from gpuyard.model.config import Options
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store


@dataclass(frozen=True)
class BuildRequest:
    workspace: Workspace
    store: Store
    cells: Sequence[Cell]
    packages: Sequence[str] = ()  # packages or recipes; empty: all
    cache: bool = True
    jobs: int | None = None
    trace: Path | None = None
    verbose: bool = False
    explain: bool = False  # say why each package is built again
    targets: Sequence[str] = ()  # the build system's; empty: the default ones, then installed
    extra_targets: bool = False  # also those that --target has built before, since they may be run
    defines: Options = field(default_factory=dict)  # they win over every package's options
