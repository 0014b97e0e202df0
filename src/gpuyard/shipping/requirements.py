"""Decide which libraries stay out of a wheel, and which other wheels supply them."""

from dataclasses import dataclass
from pathlib import Path

from gpuyard.model.catalog import Catalog
from gpuyard.model.libraries import known_libraries
from gpuyard.model.versions import parse_version
from gpuyard.shipping.libraries import sdk_of, wheels_part
from gpuyard.shipping.licenses import row_of
from gpuyard.store.store import Store
from gpuyard.toolchain.loading import SdkLibraries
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
        self._libraries = SdkLibraries(toolchain)
        self._part = wheels_part(toolchain)
        self._suppliers: dict[str, Supplier] = {}
        # Each minor version of torch has its own C++ interface.
        for library in Path(torch.folder, "lib").glob("*.so*") if torch else ():
            assert torch
            version = ".".join(torch.version.split(".")[:2])
            self._suppliers[library.name] = Supplier("torch", f"=={version}.*", "torch/lib")

    def names(self) -> list[str]:
        """List every library that stays out."""
        found = filter(None, map(self._libraries.find, self._libraries.names()))
        vendor_files = [library.name for library in found if self._is_vendors(library)]
        vendor_files += self._toolchain.flags.runtimes  # Python starts with a sanitizer's
        return sorted({*vendor_files, *self._libraries.drivers, *self._suppliers})

    def supplier(self, name: str) -> Supplier | None:
        if name in self._suppliers:
            return self._suppliers[name]
        library = self._libraries.find(name)
        if not library or not self._is_vendors(library):
            return None
        row, sdk = row_of(library, self._store), sdk_of(library, self._toolchain)
        if wheel := self._part and self._part.wheel_of(name, self._backend.release):
            component, distribution, folder = wheel
            rows = self._catalog.rows(self._backend.vendor, self._backend.version)
            row = row or next((it for it in rows if it.component == component), None)
            return Supplier(distribution, _same_major(row.release if row else ""), folder)
        if row and row.registry and row.registry.kind == "pypi" and sdk in self._toolchain.sdks:
            inside = library.parent.relative_to(self._toolchain.sdks[sdk])
            folder = str(Path(row.strip_prefix, inside))
            return Supplier(row.registry.package, _same_major(row.release), folder)
        return None

    def _is_vendors(self, library: Path) -> bool:
        sdk = sdk_of(library, self._toolchain)
        if sdk in (self._backend.vendor, *known_libraries()):
            return True
        versions = self._catalog.versions(sdk) if sdk else ()
        return any(row.toolkit for it in versions for row in self._catalog.rows(sdk, it))


def _same_major(release: str) -> str:
    """A tighter bound would conflict with torch, which pins these wheels exactly."""
    major = parse_version(release)[:1]
    return f">={major[0]},<{major[0] + 1}" if major else ""
