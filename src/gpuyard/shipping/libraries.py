"""Find the binaries that are to be shipped, and the SDKs whose libraries they use."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.elf.reader import Linkage, read_linkage
from gpuyard.model.libraries import known_libraries
from gpuyard.model.packages import Package
from gpuyard.model.versions import Version
from gpuyard.store.manifest import walk
from gpuyard.toolchain.loading import SdkLibraries
from gpuyard.toolchain.protocol import Toolchain, vendor_of


class WheelsPart(Protocol):
    """What `vendors/*/wheels.py` provides, for a vendor that publishes its libraries as wheels."""

    @property
    def NAME_PREFIXES(self) -> tuple[str, ...]:
        """How the names of its wheels start."""

    def wheel_of(self, file_name: str, toolkit: Version, /) -> tuple[str, str, str] | None: ...


def host_binaries(folder: Path) -> dict[Path, Linkage]:
    """List the programs and shared libraries below a directory."""
    files = (Path(entry) for _, entry in walk(folder) if entry.is_file(follow_symlinks=False))
    return {file: linkage for file in files if (linkage := host_linkage(file))}


def host_linkage(file: Path) -> Linkage | None:
    """Return None unless the dynamic loader takes the file. Device code is ELF too."""
    linkage = read_linkage(file)
    if not linkage or linkage.machine.startswith("ELF machine"):
        return None
    is_dynamic = linkage.needed or linkage.soname or linkage.runpath
    return linkage if is_dynamic or is_library_name(file.name) else None


def is_library_name(name: str) -> bool:
    return bool(re.search(r"\.so(\.\d+)*$", name))


def without_hash(name: str) -> str:
    """Return the name that a library had before auditwheel copied it."""
    return re.sub(r"^([^.]+)-[0-9a-f]{8}\.", r"\1.", name)


def wheels_part(toolchain: Toolchain) -> WheelsPart | None:
    return vendors.parts(toolchain.cell.backend.vendor).wheels


def sdk_of(library: Path, toolchain: Toolchain) -> str:
    """Name the SDK that holds a library: a toolkit by its vendor, the host compiler's as ""."""
    vendor = toolchain.cell.backend.vendor
    if library.parent in (*toolchain.run_dirs, toolchain.real_libraries):
        return vendor
    roots = {vendor: toolchain.root, **toolchain.sdks}
    return next((sdk for sdk, root in roots.items() if root and library.is_relative_to(root)), "")


def opened_libraries(
    binaries: Iterable[Path], packages: Iterable[Package], toolchain: Toolchain
) -> Iterator[str]:
    """Yield the sonames of those in `libs` that a binary, or a library that it names, opens."""
    names = {lib.partition("/")[0] for package in packages for lib in package.libs}
    libraries = (known_libraries().get(name) for name in sorted(names))
    files = [f"lib{it.file}.so" for it in libraries if it and it.file and not it.static]
    opens = vendor_of(toolchain.cell.backend).opens
    for binary in binaries if files else ():
        content = binary.read_bytes()
        named = [user for user in opens if f"{user}.so".encode() in content]
        indirect = {f"{name}.so" for user in named for name in opens[user]}
        for name in [name for name in files if name in indirect or name.encode() in content]:
            files.remove(name)
            if soname := SdkLibraries(toolchain).soname(name):
                yield soname
