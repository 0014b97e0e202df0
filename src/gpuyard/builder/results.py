"""The results of a build."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuyard.builder.state import LibraryState, PackageState
from gpuyard.cache.compiler_cache import CacheStats
from gpuyard.model.archs import Arch
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package
from gpuyard.systems.protocol import BuildSystem
from gpuyard.toolchain.protocol import Toolchain

UP_TO_DATE = "up to date"


@dataclass(frozen=True)
class ThirdParty:
    """A Conan package, copied into a cell's prefix."""

    name: str
    # How this build got it, such as "built".
    status: str
    state: LibraryState
    prefix: Path

    @property
    def version(self) -> str:
        return self.state.version

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(self.prefix / name for name in self.state.files)

    @property
    def origin(self) -> str:
        """Return the status, after the recipe's own note on where the library comes from."""
        if not self.state.note:
            return self.status
        return f"{self.state.note}; {'packaged' if self.status == 'built' else self.status}"


@dataclass(frozen=True)
class BuiltPackage:
    package: Package
    build_folder: Path
    installed: tuple[str, ...]
    # Why it was built again; empty if it was up to date.
    reason: str
    state: PackageState
    system: BuildSystem

    @property
    def up_to_date(self) -> bool:
        return not self.reason


@dataclass(frozen=True)
class Artifact:
    """A binary, and how its architectures compare with the cell's."""

    owner: str
    path: Path
    archs: tuple[Arch, ...]
    missing: tuple[Arch, ...]
    extra: tuple[Arch, ...]
    # Device code that is not among `archs`, such as lto_90.
    others: tuple[str, ...] = ()
    # Each continues a sentence that begins with the path.
    warnings: tuple[str, ...] = ()
    # Those of the warnings that are about code that it lacks. They stop a release.
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuiltCell:
    cell: Cell
    toolchain: Toolchain
    toolchain_folder: Path
    folder: Path
    prefix: Path
    packages: tuple[BuiltPackage, ...]
    third_party: tuple[ThirdParty, ...]
    artifacts: tuple[Artifact, ...]
    # None if nothing was compiled.
    cache: CacheStats | None
    # They have been reported.
    warnings: tuple[str, ...] = ()
    # If only some CMake targets were built: their names, by package.
    targets: Mapping[str, tuple[str, ...]] | None = None
    # The one that it was built for, if not the active one.
    python: Path | None = None

    def when_up_to_date(self) -> "BuiltCell":
        """Return the result of building the cell again."""
        packages = tuple(replace(built, reason="") for built in self.packages)
        libraries = tuple(replace(library, status=UP_TO_DATE) for library in self.third_party)
        return replace(self, packages=packages, third_party=libraries, cache=None)
