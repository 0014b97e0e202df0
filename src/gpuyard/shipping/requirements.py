"""Decide which libraries stay out of a wheel, and which versions of other wheels supply them."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpuyard.builder.staleness import some
from gpuyard.elf.reader import DynamicSymbols, read_dynamic_symbols
from gpuyard.errors import AuditError
from gpuyard.model.catalog import Catalog
from gpuyard.model.libraries import known_libraries
from gpuyard.model.versions import format_version, parse_version
from gpuyard.shipping.interfaces import bounds, interface_of
from gpuyard.shipping.libraries import is_library_name, sdk_of, wheels_part, without_hash
from gpuyard.shipping.licenses import row_of
from gpuyard.shipping.pins import installed_version, overlap, pins_of
from gpuyard.store.store import Store
from gpuyard.toolchain.loading import SdkLibraries
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.python import Torch
from gpuyard.toolchain.stubs import link_stubs

_TORCH = "torch"
_STABLE_ABI = re.compile(r"(aoti_)?torch_")  # torch's C interface
_STD = re.compile(r"_Z(T[A-Z]|GV)?N?K?(S[tabsiod]|9__gnu_cxx)")  # mangled names in std::


@dataclass(frozen=True)
class Supplier:
    """A wheel that holds a library."""

    name: str
    version: str  # the one that was linked against; empty if that is unknown
    folder: str  # in site-packages
    file: str


class Externals:
    """`siblings` are the finished wheels of the packages that this one needs."""

    def __init__(
        self,
        toolchain: Toolchain,
        torch: Torch | None,
        catalog: Catalog,
        store: Store,
        siblings: Sequence[Path] = (),
    ) -> None:
        self._toolchain, self._torch, self._catalog, self._store = toolchain, torch, catalog, store
        self._backend = toolchain.cell.backend
        self.torch_minor = format_version(parse_version(torch.version)[:2]) if torch else ""
        self._libraries = SdkLibraries(toolchain)
        self._part = wheels_part(toolchain)
        self.siblings = {name: it for wheel in siblings for name, it in _libraries_of(wheel)}
        self._suppliers = dict(self.siblings)
        for library in Path(torch.folder, "lib").glob("*.so*") if torch else ():
            assert torch
            self._suppliers[library.name] = Supplier(
                _TORCH, torch.version, "torch/lib", library.name
            )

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
            return Supplier(distribution, row.release if row else "", folder, name)
        if row and row.registry and row.registry.kind == "pypi" and sdk in self._toolchain.sdks:
            inside = library.parent.relative_to(self._toolchain.sdks[sdk])
            folder = str(Path(row.strip_prefix, inside))
            return Supplier(row.registry.package, row.release, folder, name)
        return None

    def requirements(
        self,
        suppliers: Iterable[Supplier],
        binaries: Iterable[Path],
        declared: Sequence[Requirement],
    ) -> list[Requirement]:
        """List what the binaries require. Refuse a project whose own requirements rule that out."""
        symbols: list[DynamicSymbols] = list(map(read_dynamic_symbols, binaries))
        imported = {name for each in symbols for name in each.imported}
        by_wheel: dict[str, list[Supplier]] = defaultdict(list)
        for supplier in dict.fromkeys(suppliers):
            by_wheel[supplier.name].append(supplier)
        # Torch also exports parts of the C++ runtime. Its own symbols have no versions.
        unversioned = {it for each in symbols for it in each.unversioned if not _STD.match(it)}
        wanted = self._torch_versions(unversioned, declared, is_linked=_TORCH in by_wheel)
        specifiers = {_TORCH: wanted} if wanted is not None else {}
        for name, (first, *others) in by_wheel.items():
            if first in self.siblings.values():
                specifiers[name] = f"=={first.version}"
            elif name != _TORCH:
                specifiers[name] = self._vendor_versions([first, *others], imported)
        required = [Requirement(name + text) for name, text in sorted(specifiers.items())]
        for ours in required:
            for theirs in _naming(ours.name, declared):
                if not theirs.marker and not overlap(ours.specifier, theirs.specifier):
                    raise AuditError(
                        f"the project requires {theirs}, but its binaries need {ours}",
                        "build against a version that it allows, or correct its requirement",
                    )
        return required

    def _torch_versions(
        self, imported: set[str], declared: Sequence[Requirement], *, is_linked: bool
    ) -> str | None:
        """Each minor version of torch has its own C++ interface. Its C interface only grows."""
        if not self._torch:
            return None
        files = (file for it in ("libtorch*.so", "libc10*.so") for file in self._torch_files(it))
        used = {name for file in files for name in read_dynamic_symbols(file).exported & imported}
        if not all(map(_STABLE_ABI.match, used)):
            return f"=={self.torch_minor}.*"
        if not (used or is_linked):
            return None
        # A project that names a floor may have chosen an older interface, by TORCH_TARGET_VERSION.
        operators = {it.operator for each in _naming(_TORCH, declared) for it in each.specifier}
        return "" if operators & {">=", ">", "==", "~="} else f">={self.torch_minor}"

    def _torch_files(self, pattern: str) -> Iterator[Path]:
        assert self._torch
        return Path(self._torch.folder, "lib").glob(pattern)

    def _vendor_versions(self, libraries: Sequence[Supplier], imported: set[str]) -> str:
        name, linked = libraries[0].name, libraries[0].version
        if not parse_version(linked):
            return ""
        needs = imported | {it.file for it in libraries}
        floor, ceiling = bounds(interface_of(name), linked, needs)
        if self._torch:
            floor = self._floor_beside(self._torch, libraries, imported, floor, ceiling)
        return f">={floor},<{ceiling}"

    def _floor_beside(
        self,
        torch: Torch,
        libraries: Sequence[Supplier],
        imported: set[str],
        floor: str,
        ceiling: str,
    ) -> str:
        """Lower the floor to the version that torch pins if that one will do, or else refuse."""
        name, site = libraries[0].name, Path(torch.folder).parent
        pin = pins_of(_TORCH, site).get(canonicalize_name(name))
        if not pin or overlap(pin, SpecifierSet(f">={floor},<{ceiling}")):
            return floor
        version = installed_version(name, site)
        lacking = self._lacking(libraries, imported, site) if version and version in pin else None
        if lacking == set() and parse_version(version) < parse_version(floor):
            return version
        vendor = self._backend.vendor
        toolkit = format_version(parse_version(torch.toolkits.get(vendor, ""))[:2])
        raise AuditError(
            f"the wheel needs {name}>={floor},<{ceiling}, but torch {torch.version} requires "
            f"{name}{pin}" + (f", which lacks {some(lacking)}" if lacking else ""),
            f"build with that torch's own libraries ({vendor}-{toolkit}), or for another torch",
        )

    def _lacking(self, libraries: Collection[Supplier], imported: set[str], site: Path) -> set[str]:
        """List the files and symbols that the wheel uses, and that the installed libraries lack."""
        lacking = set()
        for library in libraries:
            found = self._libraries.find(library.file)
            ours = found if found and found.is_file() else link_stubs(self._toolchain)[library.file]
            if (theirs := site / library.folder / library.file).is_file():
                used = imported & read_dynamic_symbols(ours).exported
                lacking |= used - read_dynamic_symbols(theirs).exported
            else:
                lacking.add(library.file)
        return lacking

    def _is_vendors(self, library: Path) -> bool:
        sdk = sdk_of(library, self._toolchain)
        if sdk in (self._backend.vendor, *known_libraries()):
            return True
        versions = self._catalog.versions(sdk) if sdk else ()
        return any(row.toolkit for it in versions for row in self._catalog.rows(sdk, it))


def _naming(name: str, requirements: Iterable[Requirement]) -> list[Requirement]:
    return [it for it in requirements if canonicalize_name(it.name) == canonicalize_name(name)]


def _libraries_of(wheel: Path) -> Iterator[tuple[str, Supplier]]:
    """Yield a wheel's libraries, by each name under which a binary may have linked one."""
    name, version, _, _ = parse_wheel_filename(wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        paths = [
            PurePosixPath(re.sub(r"^[^/]+\.data/p\w+lib/", "", it)) for it in archive.namelist()
        ]
    for path in (it for it in paths if is_library_name(it.name)):
        supplier = Supplier(name, str(version), str(path.parent), path.name)
        yield (linked := without_hash(path.name)), supplier
        # auditwheel names a copy after the file, whose version may be longer than its soname's.
        while path.name != without_hash(path.name) and re.search(r"\.so\.\d+(\.\d+)+$", linked):
            yield (linked := linked.rpartition(".")[0]), supplier
