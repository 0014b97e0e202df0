"""Decide which libraries stay out of a wheel, and which other wheels supply them."""

from dataclasses import dataclass
from pathlib import Path

from gpuyard.model.catalog import Catalog
from gpuyard.model.libraries import known_libraries
from gpuyard.model.versions import parse_version
from gpuyard.shipping.libraries import (
    SdkLibrary,
    driver_libraries,
    find_library,
    search_path,
    wheels_part,
)
from gpuyard.shipping.licenses import row_of
from gpuyard.store.store import Store
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.python import Torch


@dataclass(frozen=True)
class Supplier:
    """A wheel that holds a library."""

    name: str
    specifier: str
    folder: str  # in site-packages


class Externals:
    def __init__(
        self, toolchain: Toolchain, torch: Torch | None, catalog: Catalog, store: Store
    ) -> None:
        self._toolchain, self._catalog, self._store = toolchain, catalog, store
        self._backend = toolchain.cell.backend
        self._part = wheels_part(toolchain)
        self._suppliers: dict[str, Supplier] = {}
        # Each minor version of torch has its own C++ interface.
        for library in Path(torch.folder, "lib").glob("*.so*") if torch else ():
            assert torch
            version = ".".join(torch.version.split(".")[:2])
            self._suppliers[library.name] = Supplier("torch", f"=={version}.*", "torch/lib")

    def names(self) -> list[str]:
        """List every library that stays out."""
        files = {path.name for it in search_path(self._toolchain) for path in it.glob("lib*.so*")}
        files |= self._toolchain.stubbed.keys()
        found = filter(None, (find_library(name, self._toolchain) for name in files))
        vendor_files = [library.path.name for library in found if self._is_vendors(library)]
        return sorted({*vendor_files, *driver_libraries(self._toolchain), *self._suppliers})

    def supplier(self, name: str) -> Supplier | None:
        if name in self._suppliers:
            return self._suppliers[name]
        library = find_library(name, self._toolchain)
        if not library or not self._is_vendors(library):
            return None
        row = row_of(library.path, self._store)
        if wheel := self._part and self._part.wheel_of(name, self._backend.release):
            component, distribution, folder = wheel
            rows = self._catalog.rows(self._backend.vendor, self._backend.version)
            row = row or next((it for it in rows if it.component == component), None)
            return Supplier(distribution, _same_major(row.release if row else ""), folder)
        if (
            row
            and row.registry
            and row.registry.kind == "pypi"
            and library.sdk in self._toolchain.sdks
        ):
            inside = library.path.parent.relative_to(self._toolchain.sdks[library.sdk])
            folder = str(Path(row.strip_prefix, inside))
            return Supplier(row.registry.package, _same_major(row.release), folder)
        return None

    def _is_vendors(self, library: SdkLibrary) -> bool:
        if library.sdk in (self._backend.vendor, *known_libraries()):
            return True
        versions = self._catalog.versions(library.sdk) if library.sdk else ()
        return any(row.toolkit for it in versions for row in self._catalog.rows(library.sdk, it))


def _same_major(release: str) -> str:
    """A tighter bound would conflict with torch, which pins these wheels exactly."""
    major = parse_version(release)[:1]
    return f">={major[0]},<{major[0] + 1}" if major else ""
