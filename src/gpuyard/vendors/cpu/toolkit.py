"""The backend with no SDK: only the host compiler."""

from collections.abc import Sequence
from pathlib import Path

from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.toolchain.host import find_host_compiler
from gpuyard.toolchain.protocol import Toolchain


def toolkit(backend: Backend, components: Sequence[str], catalog: Catalog) -> None:
    return None


def toolchain(cell: Cell, root: Path | None) -> Toolchain:
    host = find_host_compiler(cell.backend)
    return Toolchain(
        cell=cell,
        compilers=host.compilers,
        conan_settings=host.conan_settings,
        identity=host.identity,
        notes=(host.note,) if host.note else (),
    )
