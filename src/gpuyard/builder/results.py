"""What a build gives back."""

from dataclasses import dataclass
from pathlib import Path

from gpuyard.builder.stamp import Stamp
from gpuyard.cache.compiler_cache import CacheStats
from gpuyard.model.archs import Arch
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package
from gpuyard.toolchain.protocol import Toolchain


@dataclass(frozen=True)
class ThirdParty:
    """A Conan package, copied into a cell's prefix."""

    name: str
    version: str
    files: tuple[Path, ...]
    # For the build's summary: where it came from, such as "built from source".
    origin: str
    # Compiled elsewhere, so its architectures are reported but not required.
    prebuilt: bool = False


@dataclass(frozen=True)
class BuiltPackage:
    package: Package
    build_folder: Path
    installed: tuple[str, ...]
    # Of the last build that had work to do.
    seconds: float
    up_to_date: bool
    stamp: Stamp


@dataclass(frozen=True)
class Artifact:
    """A binary, and how its architectures compare with the cell's."""

    owner: str
    path: Path
    archs: tuple[Arch, ...]
    missing: tuple[Arch, ...]
    extra: tuple[Arch, ...]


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
