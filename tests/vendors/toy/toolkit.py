from collections.abc import Sequence
from pathlib import Path

from typing_extensions import override

from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.store.request import PrefixRequest
from gpuyard.toolchain.host import HostToolchain
from gpuyard.toolchain.protocol import Toolchain, Vendor


class Toy(Vendor):
    @override
    def toolkit(
        self, backend: Backend, components: Sequence[str], catalog: Catalog, stubs: bool = False
    ) -> PrefixRequest:
        return PrefixRequest(
            catalog.resolve("toy", backend.version, components=["cc", *components])
        )

    @override
    def toolchain(self, cell: Cell, root: Path | None, host: HostToolchain) -> Toolchain:
        assert root
        return Toolchain(
            cell,
            host,
            compilers={"CXX": root / "bin/toy++"},
            identity=f"toy {cell.backend.version}",
            root=root,
            cmake={"CMAKE_CXX_FLAGS_INIT": f"--toy={','.join(map(str, cell.archs))}"},
            env={"TOY_HOST": str(host.cxx)},
            prefixes=(root,),
        )


VENDOR = Toy()
