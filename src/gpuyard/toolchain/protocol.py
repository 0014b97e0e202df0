"""What a vendor's module provides, and the toolchain that it yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from gpuyard import vendors
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.store.request import PrefixRequest


@dataclass(frozen=True)
class Toolchain:
    """Everything needed to compile for one cell, and to run the result."""

    cell: Cell
    # By CMake language: C, CXX, and CUDA or HIP.
    compilers: Mapping[str, Path]
    # Conan's settings for the host compiler: compiler, compiler.version, compiler.libcxx.
    conan_settings: Mapping[str, str]
    # Tells toolchains apart by content, not by place: exact versions, no paths.
    identity: str
    # The toolkit's prefix, and the language of its device code. The cpu backend has neither.
    root: Path | None = None
    language: str | None = None
    # Cache variables for the toolchain file, beyond the compilers and search paths.
    cmake: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables through which another toolkit could leak in.
    unset: tuple[str, ...] = ()
    # Globs that give away another toolkit's folder in a search path such as CPATH.
    markers: tuple[str, ...] = ()
    # Cache variables that CMake fills by searching the machine, with the library that each is for.
    searches: Mapping[str, str] = field(default_factory=dict)
    bin_dirs: tuple[Path, ...] = ()
    # Searched by find_package.
    prefixes: tuple[Path, ...] = ()
    # Hold the vendor's shared libraries; they go into RUNPATH, so never a folder of stubs.
    library_dirs: tuple[Path, ...] = ()
    # Put before a host program, such as Python, that is to load what was built.
    loader: tuple[str, ...] = ()
    # The SDKs that packages name in `libs`, apart from the toolkit.
    sdks: Mapping[str, Path] = field(default_factory=dict)
    # Choices that the user should hear of.
    notes: tuple[str, ...] = ()


class Vendor(Protocol):
    def toolkit(
        self, backend: Backend, components: Sequence[str], catalog: Catalog
    ) -> PrefixRequest | None:
        """The compiler and `components`, or None if nothing is to be fetched. No network."""

    def toolchain(self, cell: Cell, root: Path | None) -> Toolchain:
        """Check the toolkit at `root`, fetched or installed, and describe it.

        Every build calls this, even with nothing to do, so it must take only milliseconds.
        """


def vendor_of(backend: Backend) -> Vendor:
    return cast(Vendor, vendors.load(backend.vendor, "toolkit"))
