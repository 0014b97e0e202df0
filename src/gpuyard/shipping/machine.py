"""Check that the binaries of a relocated tree load, and list what they need of the machine."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuyard import process
from gpuyard.builder.results import BuiltCell
from gpuyard.elf.reader import Linkage
from gpuyard.errors import AuditError
from gpuyard.shipping.libraries import host_binaries
from gpuyard.shipping.release import refuse
from gpuyard.shipping.relocation import searched_folders
from gpuyard.store.manifest import walk
from gpuyard.toolchain.loading import SdkLibraries, find_in
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.python import active_python, describe

_FOUND = re.compile(r"^\t(\S+) => (.+) \(0x\w+\)$", re.MULTILINE)


def machine_libraries(built: BuiltCell, tree: Path, vendors: Collection[str] = ()) -> list[str]:
    """List what the tree loads and does not hold, beyond the C and C++ runtimes.

    Fail if no machine can be expected to have one. `vendors` names the packed libraries of SDKs,
    whose own needs are only listed.
    """
    sdks = SdkLibraries(built.toolchain)
    packed = {Path(name).name for name, _ in walk(tree)}
    supplied: set[str] = set()
    faults: dict[str, AuditError] = {}
    for binary, linkage in host_binaries(tree).items():
        shown, found = binary.relative_to(tree), _loaded(built.toolchain, binary, linkage)
        for name in linkage.needed:
            if name in found and found[name].resolve().is_relative_to(tree.resolve()):
                continue
            if sdks.is_system(name):
                supplied.update({name}.intersection(sdks.drivers))
            elif name in packed:
                faults[name] = AuditError(
                    f"{shown} cannot load the {name} that is packed with it",
                    "install the library itself, and not only a link to it",
                )
            elif sdks.find(name) or binary.name in vendors or _is_named(built.toolchain, name):
                supplied.add(name)
            elif place := next(_uninstalled(built, name), None):
                faults[name] = AuditError(
                    f"{shown} needs {name}, which is not installed: it is only at {place}",
                    "add an install() rule for it, or its package to `needs`",
                )
            elif name in found:
                supplied.add(name)
            else:
                faults[name] = AuditError(
                    f"{shown} needs {name}, which is neither packed nor where the loader looks",
                    "install it with the package; or, if users' machines have it, "
                    "give its folder an [external.NAME] table",
                )
    refuse(faults.values())
    return sorted(supplied)


def _loaded(toolchain: Toolchain, binary: Path, linkage: Linkage) -> dict[str, Path]:
    """Map names to the files that the loader takes, with no help from the environment."""
    if not toolchain.cell.backend.is_cross:
        listed = process.run(["ldd", binary], env={"PATH": os.defpath}).stdout
        return {name: Path(path) for name, path in _FOUND.findall(listed)}
    folders = searched_folders(binary, linkage.runpath)
    if pinned := toolchain.host.pinned:
        folders += [pinned.sysroot / "lib64", pinned.sysroot / "usr/lib64"]
    return {name: path for name in linkage.needed if (path := find_in(folders, name))}


def _is_named(toolchain: Toolchain, name: str) -> bool:
    """Check for a library of an external, or of the Python that the packages were built for."""
    python = describe(active_python())
    roots = [*(it.path for it in toolchain.externals), *map(Path, python.site_packages)]
    places = ("", "*/", "*/*/", "*/*/*/")
    return name.startswith("libpython3") or any(
        any(root.glob(place + name)) for place in places for root in roots
    )


def _uninstalled(built: BuiltCell, name: str) -> Iterator[Path]:
    """Find a library that was built, or that lies among the sources."""
    read = (Path(path) for each in built.packages for path in each.state.snapshot.tracked)
    folders = [built.folder, *(each.package.source for each in built.packages)]
    yield from (it for it in read if it.name == name and any(map(it.is_relative_to, folders)))
    yield from built.folder.glob(f"packages/**/{name}")
