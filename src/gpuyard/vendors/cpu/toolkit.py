"""The backend with no SDK: only the host toolchain."""

from collections.abc import Sequence
from pathlib import Path

from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.toolchain.host import HostLimits, HostToolchain
from gpuyard.toolchain.protocol import Toolchain


def toolkit(backend: Backend, components: Sequence[str], catalog: Catalog) -> None:
    return None


def host_limits(backend: Backend, root: Path | None, catalog: Catalog) -> HostLimits:
    return HostLimits(can_cross_compile=True)


def toolchain(cell: Cell, root: Path | None, host: HostToolchain | None) -> Toolchain:
    return Toolchain(cell)
