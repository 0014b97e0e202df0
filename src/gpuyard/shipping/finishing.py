"""Turn the wheel that a back end made into one that is fit to ship."""

import email
import filecmp
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuyard.builder.auditing import compare_archs, partial_files, read_archs, require_all_archs
from gpuyard.errors import AuditError, BuildError
from gpuyard.execution.context import CellContext
from gpuyard.files import write_atomically
from gpuyard.model.packages import Package, with_dependencies
from gpuyard.model.versions import format_version, parse_version
from gpuyard.sbom.document import Shipment, cyclonedx_json
from gpuyard.shipping import epoch, libraries, relocation
from gpuyard.shipping.leaks import machine_folders, refuse_leaks
from gpuyard.shipping.licenses import copy_source_licenses
from gpuyard.shipping.requirements import Externals, Supplier
from gpuyard.store.manifest import walk
from gpuyard.systems.python.backend import work_folder
from gpuyard.toolchain.inherited import own_python_variables
from gpuyard.toolchain.python import Python


def finish_wheel(
    context: CellContext, package: Package, python: Python, built: Path, externals: Externals
) -> Path:
    folder = built.parent.parent
    raw = _unpack(context, package, built, folder / "raw")
    _audit(context, package, raw)
    if binaries := libraries.host_binaries(raw):
        if built.stem.endswith("-any"):
            raise BuildError(
                f"{built.name} is tagged for any platform, but holds {min(binaries).name}",
                "have its back end make a platform wheel",
            )
        built = _repair(context, package, built, folder / "repaired", externals.names())
    tree = _unpack(context, package, built, folder / "tree")
    (metadata,) = tree.glob("*.dist-info")
    workspace, store = context.workspace, context.store
    packages = with_dependencies(workspace.packages(context.cell.backend), [package.name])
    _require(metadata / "METADATA", _link_to_suppliers(context, tree, packages, externals))
    folders = machine_folders(workspace.root, store.home, packages)
    refuse_leaks(tree, folders, context.prefix, store.reporter)
    needed = [context.package_folder(each) for each in packages if each.name != package.name]
    copy_source_licenses([work_folder(context, package), *needed], metadata / "licenses")
    recipes = [name for each in packages for name in each.recipes]
    files = {package.name: [name for name, _ in walk(tree)]}
    shipment = Shipment(metadata.stem, packages, recipes, tree, files)
    sbom = cyclonedx_json(workspace, context.cell, store, shipment)
    write_atomically(metadata / "sboms" / "gpuyard.cdx.json", sbom + "\n")
    (packed := folder / "packed").mkdir()
    _run(context, package, "packing", "wheel", "pack", tree, "--dest-dir", packed)
    return next(packed.iterdir())


def _audit(context: CellContext, package: Package, tree: Path) -> None:
    """What the package needs was audited when it was built, so this comes before the repair."""
    built = context.workspace.root / "build"
    sources = [path for path in package.source.rglob("*.so*") if not path.is_relative_to(built)]

    def is_made(file: Path) -> bool:
        return not any(it.name == file.name and filecmp.cmp(it, file, False) for it in sources)

    held = read_archs((tree / name for name, _ in walk(tree)), is_made)
    partial = partial_files((f"**/{Path(it).name}" for it in package.partial), tree)
    artifacts = compare_archs(context.cell, package.name, held, partial)
    artifacts = [replace(it, path=it.path.relative_to(tree)) for it in artifacts]
    for artifact in artifacts:
        for warning in artifact.warnings:
            context.reporter.warn(f"{artifact.path} {warning}")
    require_all_archs(artifacts)


def _repair(
    context: CellContext, package: Package, wheel: Path, folder: Path, excluded: Iterable[str]
) -> Path:
    toolchain, host = context.toolchain, context.toolchain.host
    pinned = host.pinned
    glibc = context.cell.backend.glibc or (format_version(host.glibc) if pinned else "")
    machine = context.cell.platform.partition("-")[2]
    tag = f"manylinux_{glibc.replace('.', '_')}_{machine}" if glibc else "auto"
    own = {path.parent for path in context.prefix.rglob("*.so*")}
    searched = os.pathsep.join(map(str, [*sorted(own), *toolchain.library_dirs]))
    flags = [f"--exclude={name}" for name in excluded]
    # With a pinned toolchain, no library of this machine may end up in the wheel.
    flags += [f"--ldpaths={pinned.sysroot}/lib64:{pinned.sysroot}/usr/lib64"] if pinned else []
    # auditwheel takes a tag only for this machine's processor, but finds any by itself.
    flags += ["--plat=auto" if context.cell.backend.is_cross else f"--plat={tag}", f"-w{folder}"]
    env = {"AUDITWHEEL_LD_LIBRARY_PATH": searched}
    too_new = f"{wheel.name} holds a binary that is too new for {tag if glibc else 'any tag'}"
    way_out = "build all of it from source with `glibc` set, or raise that"
    try:
        _run(context, package, "repairing", "auditwheel", "repair", *flags, wheel, **env)
    except BuildError as error:
        if "too-recent" in error.message:
            raise AuditError(too_new, f"{way_out}; {error.hint}") from None
        if missing := re.search(r'required library "(.+?)" could not be located', error.message):
            raise AuditError(
                f"{wheel.name} needs {missing[1]}, which is not in it, the prefix or an SDK",
                "install it into the wheel, or name its package in `needs`",
            ) from None
        raise
    repaired = next(folder.iterdir())
    floors = [tuple(map(int, it)) for it in re.findall(r"manylinux_(\d+)_(\d+)", repaired.name)]
    if glibc and not any(floor <= parse_version(glibc) for floor in floors):
        raise AuditError(too_new, way_out)
    return repaired


def _link_to_suppliers(
    context: CellContext, tree: Path, packages: Sequence[Package], externals: Externals
) -> list[Supplier]:
    """Point each binary at the wheels that hold its libraries, and at no directory of ours."""
    suppliers: list[Supplier] = []
    for binary, linkage in libraries.host_binaries(tree).items():
        opened = libraries.opened_libraries([binary], packages, context.toolchain)
        found = list(filter(None, map(externals.supplier, [*linkage.needed, *opened])))
        installed = tree / re.sub(r"^[^/]+\.data/p\w+lib/", "", str(binary.relative_to(tree)))
        runpath = relocation.relative_runpath(binary, linkage, context.prefix, tree)
        runpath += [relocation.origin_path(installed, tree / it.folder) for it in found]
        relocation.set_runpath(binary, linkage, runpath)
        suppliers += found
    return suppliers


def _require(metadata: Path, suppliers: Iterable[Supplier]) -> None:
    """Add a requirement for each wheel that the project does not name itself."""
    text = metadata.read_bytes()
    declared = map(Requirement, email.message_from_bytes(text).get_all("Requires-Dist", []))
    named = {canonicalize_name(it.name) for it in declared if "extra" not in str(it.marker)}
    lines = {
        f"Requires-Dist: {it.name}{it.specifier}\n" for it in suppliers if it.name not in named
    }
    headers, _, body = text.partition(b"\n\n")
    metadata.write_bytes(headers.rstrip() + b"\n" + "".join(sorted(lines)).encode() + b"\n" + body)


def _unpack(context: CellContext, package: Package, wheel: Path, folder: Path) -> Path:
    _run(context, package, "unpacking", "wheel", "unpack", wheel, "--dest", folder)
    return next(folder.iterdir())


def _run(context: CellContext, package: Package, step: str, *argv: str | Path, **env: str) -> None:
    path = context.environment().variables["PATH"]
    env |= own_python_variables() | {"PATH": os.pathsep.join([relocation.programs_folder(), path])}
    env[epoch.VARIABLE] = str(epoch.source_date_epoch())
    log = context.log(f"{package.name}-wheel")
    context.run(
        f"{step} the wheel of {package.name}", [sys.executable, "-m", *argv], log=log, env=env
    )
