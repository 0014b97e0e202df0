"""The backend with no SDK: only the host toolchain."""

from collections.abc import Sequence
from pathlib import Path

from typing_extensions import override

from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.toolchain.host import HostLimits, HostToolchain
from gpuyard.toolchain.protocol import Toolchain, Vendor


class Cpu(Vendor):
    @override
    def toolkit(
        self, backend: Backend, components: Sequence[str], catalog: Catalog, stubs: bool = False
    ) -> None:
        return None

    @override
    def host_limits(self, backend: Backend, root: Path | None, catalog: Catalog) -> HostLimits:
        return HostLimits(can_cross_compile=True)

    @override
    def toolchain(self, cell: Cell, root: Path | None, host: HostToolchain) -> Toolchain:
        return Toolchain(cell, host)


VENDOR = Cpu()
