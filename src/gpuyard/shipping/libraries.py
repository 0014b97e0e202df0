"""Find the shared libraries that binaries load from the store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.elf.reader import Linkage, read_linkage
from gpuyard.model.libraries import known_libraries
from gpuyard.model.packages import Package
from gpuyard.model.versions import Version
from gpuyard.store.manifest import walk
from gpuyard.toolchain.protocol import Toolchain, vendor_of

# The machine's own, even where an SDK shares its directory with them.
_SYSTEM = (
    "ld-",
    *(f"lib{name}.so" for name in ("c", "m", "dl", "rt", "pthread", "util", "stdc++", "gcc_s")),
)


class WheelsPart(Protocol):
    """What `vendors/*/wheels.py` provides, for a vendor that publishes its libraries as wheels."""

    def wheel_of(self, file_name: str, toolkit: Version, /) -> tuple[str, str, str] | None: ...


@dataclass(frozen=True)
class SdkLibrary:
    path: Path  # under the name that the loader asks for; with --no-runtime, it may not be there
    sdk: str  # the vendor's name for its toolkit; empty for the host compiler's runtime


def host_binaries(folder: Path) -> dict[Path, Linkage]:
    """List the programs and shared libraries below a directory."""
    files = (Path(entry) for _, entry in walk(folder) if entry.is_file(follow_symlinks=False))
    linkages = ((file, read_linkage(file)) for file in files)
    return {file: it for file, it in linkages if it and (it.needed or it.soname or it.runpath)}


def wheels_part(toolchain: Toolchain) -> WheelsPart | None:
    return vendors.parts(toolchain.cell.backend.vendor).wheels


def driver_libraries(toolchain: Toolchain) -> tuple[str, ...]:
    return vendor_of(toolchain.cell.backend).driver_libraries


def is_system(name: str, toolchain: Toolchain) -> bool:
    return name.startswith(_SYSTEM) or name in driver_libraries(toolchain)


def search_path(toolchain: Toolchain) -> tuple[Path, ...]:
    return (*toolchain.library_dirs, *toolchain.run_dirs)


def find_library(name: str, toolchain: Toolchain) -> SdkLibrary | None:
    if name in toolchain.stubbed:
        return SdkLibrary(toolchain.stubbed[name], toolchain.cell.backend.vendor)
    paths = (folder / name for folder in search_path(toolchain))
    if is_system(name, toolchain) or not (path := next(filter(Path.is_file, paths), None)):
        return None
    if path.parent in toolchain.run_dirs:
        return SdkLibrary(path, toolchain.cell.backend.vendor)
    roots = {toolchain.cell.backend.vendor: toolchain.root, **toolchain.sdks}
    owners = (sdk for sdk, root in roots.items() if root and path.is_relative_to(root))
    return SdkLibrary(path, next(owners, ""))


def opened_libraries(
    binaries: Iterable[Path], packages: Iterable[Package], toolchain: Toolchain
) -> Iterator[str]:
    """Yield the sonames of those in `libs` that a binary names in its text, to dlopen them."""
    names = {lib.partition("/")[0] for package in packages for lib in package.libs}
    libraries = (known_libraries().get(name) for name in sorted(names))
    files = [f"lib{it.file}.so" for it in libraries if it and it.file and not it.static]
    for binary in binaries if files else ():
        content = binary.read_bytes()
        for name in [name for name in files if name.encode() in content]:
            files.remove(name)
            if stubbed := [soname for soname in toolchain.stubbed if soname.startswith(name)]:
                yield stubbed[0]
            elif (library := find_library(name, toolchain)) and (
                linkage := read_linkage(library.path)
            ):
                yield linkage.soname or name


def with_dependencies(names: Iterable[str], toolchain: Toolchain) -> dict[str, SdkLibrary]:
    """Find those of `names` that the store has, and all that they load from it in turn."""
    found: dict[str, SdkLibrary] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        if name in found or not (library := find_library(name, toolchain)):
            continue
        found[name] = library
        if name in toolchain.stubbed:
            continue
        # Such as libnvrtc-builtins, which libnvrtc opens itself.
        parts = library.path.parent.glob(f"{name.partition('.so')[0]}[-_]*.so.*")
        pending += [it.soname for it in map(read_linkage, parts) if it and it.soname]
        pending += linkage.needed if (linkage := read_linkage(library.path)) else ()
    return dict(sorted(found.items()))
