"""Pack a cell's prefix as an archive that works from any directory, the same bytes every time."""

import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from isal import isal_zlib

from gpuyard import process
from gpuyard.builder.cells import holding_built_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import BuiltCell
from gpuyard.elf.reader import read_linkage
from gpuyard.errors import AuditError, NothingInstalled
from gpuyard.execution.disk import naming_a_full_disk
from gpuyard.files import output_file, write_atomically
from gpuyard.model.versions import format_version, parse_version
from gpuyard.model.workspace import Workspace
from gpuyard.sbom.document import Shipment, cyclonedx_json, linked_recipes
from gpuyard.shipping import libraries, relocation
from gpuyard.shipping.epoch import source_date_epoch
from gpuyard.shipping.leaks import machine_folders, refuse_leaks
from gpuyard.shipping.licenses import copy_package_licenses, copy_sdk_licenses, copy_source_licenses
from gpuyard.shipping.machine import machine_libraries
from gpuyard.shipping.release import installed_candidate, refuse, release_faults
from gpuyard.store.manifest import walk
from gpuyard.store.store import Store
from gpuyard.toolchain.loading import SdkLibraries
from gpuyard.toolchain.needs import runtime_request

_GZIP, _PIECE = 16 + isal_zlib.MAX_WBITS, 1 << 20
_LICENSES = "share/licenses"
_SBOM = "share/sbom.cdx.json"


def make_archive(request: BuildRequest, output: Path | None, *, with_libs: bool) -> Path:
    workspace, (cell,), store = request.workspace, request.cells, request.store
    cell, mtime = replace(cell, relocatable=True), source_date_epoch()
    if with_libs and (runtime := runtime_request(workspace, cell.backend)):
        store.fetch([runtime])  # or its stubs would be packed
    top = "-".join([*sorted(set(request.packages)), cell.name])
    output = (output or workspace.root / "dist" / f"{top}.tar.gz").absolute()
    if output.is_dir():
        output /= f"{top}.tar.gz"
    started = time.time()
    with (
        holding_built_cells(replace(request, cells=[cell])) as (built,),
        naming_a_full_disk(built.folder),
        process.temporary_directory(parent=str(built.folder)) as tree,
    ):
        packages = [each.package for each in built.packages]
        roots = workspace.recipes(cell.backend, packages if request.packages else None)
        named = [name for name in request.packages if name not in workspace.config.package]
        recipes = [*(recipe.name for recipe in roots), *named]
        owned = installed_files(built, linked_recipes(workspace, cell, recipes, store))
        check_packages(workspace, built, started)
        copy_files(built.prefix, [name for names in owned.values() for name in names], tree)
        packed, left_out = _add_libraries(built, tree, store, with_libs=with_libs)
        relocate_tree(built, tree)
        if names := sorted({*machine_libraries(built, tree, packed), *left_out}):
            way_out = "; --with-libs packs the SDKs' libraries" if left_out else ""
            store.reporter.note(f"the machine must have {', '.join(names)}{way_out}")
        copy_package_licenses(packages, workspace.root, tree / _LICENSES, store.reporter)
        copy_source_licenses((it.build_folder for it in built.packages), tree / _LICENSES)
        folders = machine_folders(workspace.root, store.home, packages)
        refuse_leaks(tree, folders, built.prefix, store.reporter)
        shipment = Shipment(top, packages, recipes, tree, owned)
        write_atomically(tree / _SBOM, cyclonedx_json(workspace, cell, store, shipment) + "\n")
        _write(tree, top, output, mtime)
    return output


def installed_files(built: BuiltCell, recipes: Sequence[str]) -> dict[str, Sequence[str]]:
    """Map each package and recipe to its files. The prefix may hold other packages' too."""
    owned: dict[str, Sequence[str]] = {
        library.name: list(library.state.installed)
        for library in built.third_party
        if library.name in recipes
    }
    owned |= {each.package.name: list(each.state.installed) for each in built.packages}
    if not any(owned.values()):
        raise NothingInstalled(
            f"{built.cell.name} installs no file, so there is nothing to pack",
            "add install() rules to the package's CMakeLists.txt, or `install: true` for Meson",
        )
    return owned


def copy_files(prefix: Path, names: Sequence[str], tree: Path) -> None:
    """Copy these files of the prefix to `tree`, and make the copies writable."""
    for name in dict.fromkeys(names):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        if (prefix / name).is_dir() and not (prefix / name).is_symlink():
            (tree / name).mkdir(exist_ok=True)
        else:
            shutil.copy(prefix / name, tree / name, follow_symlinks=False)
        if not (tree / name).is_symlink():
            (tree / name).chmod((tree / name).stat().st_mode | 0o200)


def _add_libraries(
    built: BuiltCell, tree: Path, store: Store, *, with_libs: bool
) -> tuple[Collection[str], set[str]]:
    """Return the names of the SDKs' libraries that went in, and of those that stayed out.

    The pinned compiler's runtime always goes in, since a machine's own may be older.
    """
    toolchain, binaries = built.toolchain, libraries.host_binaries(tree)
    own = {Path(name).name for name, _ in walk(tree)}
    names = [Path(name).name for linkage in binaries.values() for name in linkage.needed]
    names += libraries.opened_libraries(binaries, (it.package for it in built.packages), toolchain)
    sdks = SdkLibraries(toolchain)

    def goes_in(library: Path) -> bool:
        return with_libs or not libraries.sdk_of(library, toolchain)

    # What only a library that stays out would load stays out with it.
    linked = filter(goes_in, filter(None, map(sdks.find, sorted(set(names) - own))))
    packed = {name: it for name, it in sdks.with_dependencies(linked).items() if goes_in(it)}
    _refuse_newer_glibc(built, packed)
    for name, path in packed.items():
        if name not in own:
            (tree / "lib").mkdir(exist_ok=True)
            shutil.copyfile(path, tree / "lib" / name)
            # Such as rocblas/, which holds the kernels of librocblas.
            if (data := path.resolve().with_name(name[3:].partition(".")[0])).is_dir():
                shutil.copytree(data, tree / "lib" / data.name, dirs_exist_ok=True)
    copy_sdk_licenses(packed.values(), store, tree / _LICENSES)
    return packed.keys(), {it for it in names if it not in packed and sdks.find(it)} - own


def _refuse_newer_glibc(built: BuiltCell, packed: Mapping[str, Path]) -> None:
    """Refuse a library that would keep the archive from starting on the backend's glibc."""
    backend = built.cell.backend
    for name, path in packed.items() if backend.glibc else ():
        needed = linkage.floors.get("GLIBC", ()) if (linkage := read_linkage(path)) else ()
        if needed > parse_version(backend.glibc):
            raise AuditError(
                f"{name} needs glibc {format_version(needed)}, "
                f"but {backend.name} is built for glibc {backend.glibc}",
                f'drop --with-libs, or raise glibc in [backend."{backend.name}"]',
            )


def check_packages(workspace: Workspace, built: BuiltCell, started: float) -> None:
    """Run the release checks on all that the cell's packages have installed."""
    candidates = (
        installed_candidate(workspace, built.cell, it.package, it.state) for it in built.packages
    )
    refuse(release_faults(workspace, built.cell, candidates, started))


def relocate_tree(built: BuiltCell, tree: Path) -> None:
    """Make the copies in `tree` find each other, and nothing of this machine."""
    compiler, toolkit = built.toolchain.host.pinned, built.toolchain.root
    pinned = [compiler.prefix] if compiler else []
    pinned += [toolkit] if toolkit and not built.cell.backend.root else []
    relocation.relocate_text_and_links(tree, built.prefix, pinned)
    relocation.link_within(tree, built.prefix)


def _write(tree: Path, top: str, output: Path, mtime: int) -> None:
    def normalized(member: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        member.mtime, member.mode = mtime, mode
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tempfile.TemporaryFile(dir=tree.parent) as tar:
        with tarfile.open(fileobj=tar, mode="w") as archive:
            archive.add(os.fspath(tree), top, filter=normalized)
        tar.seek(0)
        # zlib's output differs from one distribution to the next. This one's depends on the sizes
        # of the pieces that it is given, and those of a file object differ between Pythons.
        gzip = isal_zlib.compressobj(2, wbits=_GZIP)
        with output_file(output) as file:
            file.writelines(map(gzip.compress, iter(partial(tar.read, _PIECE), b"")))
            file.write(gzip.flush())
