"""Turn the wheel that a back end made into one that is fit to ship."""

import email
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from gpuyard.builder.auditing import compare_archs, partial_files, read_archs, require_all_archs
from gpuyard.builder.staleness import some
from gpuyard.errors import AuditError, BuildError
from gpuyard.execution.context import CellContext
from gpuyard.files import write_atomically
from gpuyard.model.packages import Package, with_dependencies
from gpuyard.model.versions import format_version, parse_version
from gpuyard.sbom.document import Shipment, cyclonedx_json
from gpuyard.shipping import epoch, licenses, relocation
from gpuyard.shipping.carried import Carried
from gpuyard.shipping.leaks import machine_folders, refuse_leaks
from gpuyard.shipping.libraries import host_binaries, opened_libraries, without_hash
from gpuyard.shipping.release import (
    Candidate,
    originals,
    refuse,
    release_faults,
    source_files,
    stack_faults,
)
from gpuyard.shipping.requirements import Externals, Supplier
from gpuyard.store.manifest import walk
from gpuyard.systems.python.backend import work_folder
from gpuyard.toolchain.inherited import own_python_variables
from gpuyard.toolchain.loading import SdkLibraries, find_in, is_runtime

_BESIDE_MODULES = re.compile(r"^[^/]+\.data/p\w+lib/")  # installers move these to the top
_OLDEST_TAG = "manylinux_2_17"  # for any processor


def finish_wheel(context: CellContext, package: Package, built: Path, externals: Externals) -> Path:
    """Check, strip, repair and complete a wheel. The result lies beside the back end's folder."""
    return _Finishing(context, package, built, externals).run()


class _Finishing:
    def __init__(
        self, context: CellContext, package: Package, built: Path, externals: Externals
    ) -> None:
        self._context, self._package, self._externals = context, package, externals
        self._built, self._folder = built, built.parent.parent
        self._build_folder = work_folder(context, package)
        self._started = min(timing.start for timing in context.runner.timings)
        self._log = context.log(f"{package.name}-wheel")
        self._sdks = SdkLibraries(context.toolchain)
        self._staying_out = [*externals.names(), *package.wheel_exclude]
        self._sources = source_files(context.workspace, context.cell, package)

    def run(self) -> Path:
        context, package = self._context, self._package
        tree = raw = self._unpack(self._built, "raw")
        carried = Carried(context, package, raw, self._staying_out)
        self._check(raw, carried)
        if host_binaries(raw):
            tree = self._unpack(self._repair(raw, carried), "tree")
        (metadata,) = tree.glob("*.dist-info")
        _tag_for_any_linux(metadata / "WHEEL")
        copies = [it for it in host_binaries(tree) if _is_copy(it.relative_to(tree), raw)]
        refuse(stack_faults({without_hash(it.name): it for it in copies}))
        self._require(metadata / "METADATA", tree, self._link_to_suppliers(tree, copies))
        self._add_licenses(metadata / "licenses", carried, copies)
        folders = machine_folders(context.workspace.root, context.store.home, carried.packages)
        refuse_leaks(tree, folders, context.prefix, context.reporter)
        roots = [name for each in carried.packages for name in each.recipes]
        files = {package.name: [name for name, _ in walk(tree)]}
        torch = self._externals.torch_minor
        shipment = Shipment(metadata.stem, carried.packages, roots, tree, files, torch)
        sbom = cyclonedx_json(context.workspace, context.cell, context.store, shipment)
        write_atomically(metadata / "sboms" / "gpuyard.cdx.json", sbom + "\n")
        (packed := self._folder / "packed").mkdir()
        self._run("packing", sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", packed)
        self._check_stable_abi(wheel := next(packed.iterdir()), tree)
        if copies:
            names = ", ".join(without_hash(it.name) for it in copies)
            context.reporter.note(f"{package.name}: copied into the wheel: {names}")
        return wheel

    def _is_made(self, file: Path) -> bool:
        return not originals(file, self._sources, self._started)

    def _check(self, raw: Path, carried: Carried) -> None:
        context, package = self._context, self._package
        if (binaries := host_binaries(raw)) and self._built.stem.endswith("-any"):
            raise BuildError(
                f"{self._built.name} is tagged for any platform, but holds {min(binaries).name}",
                "have its back end make a platform wheel",
            )
        files = {name: raw / name for name, entry in walk(raw) if entry.is_file()}
        partial = partial_files((f"**/{Path(it).name}" for it in package.partial), raw)
        held = read_archs(files.values(), self._is_made)
        artifacts = compare_archs(context.cell, package.name, held, partial)
        require_all_archs(artifacts)
        for artifact in artifacts:
            for warning in (it for it in artifact.warnings if it not in artifact.gaps):
                context.reporter.warn(f"{artifact.path.relative_to(raw)} {warning}")
        needed = {Path(name).name for linkage in binaries.values() for name in linkage.needed}
        places = [it for it in _outside_folders(raw) if it.is_relative_to(package.source)]
        linked = {name: path for name in needed if (path := find_in(places, name))}
        strays = list(self._strays({path.name for path in files.values()}))
        own = Candidate(
            package, self._build_folder, [self._log], files, files | linked, artifacts, strays
        )
        candidates = [own, *carried.candidates()]
        faults = release_faults(context.workspace, context.cell, candidates, self._started)
        refuse([*faults, *(fault.at(package.name) for fault in carried.faults())])
        for binary in binaries:
            if binary.name in needed and (sibling := self._externals.siblings.get(binary.name)):
                raise AuditError(
                    f"{package.name} packs {binary.name}, which the wheel of {sibling.name} holds",
                    "leave it out: two copies in one process would not share their state",
                )

    def _strays(self, packed: set[str]) -> Iterator[str]:
        """Yield what CMake installed outside the back end's own folders, which are gone by now."""
        for manifest in self._build_folder.rglob("install_manifest*.txt"):
            for path in map(Path, os.fsdecode(manifest.read_bytes()).splitlines()):
                is_outside = path.exists() and not path.is_relative_to(self._context.folder)
                if is_outside and path.name not in packed:
                    yield str(path)

    def _repair(self, raw: Path, carried: Carried) -> Path:
        """Strip and link up the wheel's binaries, and have auditwheel add the libraries and tag."""
        context, staged = self._context, self._folder / "libraries"
        carried.stage(staged)
        searched = [staged, *context.toolchain.library_dirs]
        searched += [*_outside_folders(raw), *_outside_folders(staged)]
        self._strip(filter(self._is_made, [*host_binaries(raw), *host_binaries(staged)]))
        for tree in (raw, staged):
            relocation.link_within(tree, context.prefix)
        for binary, linkage in host_binaries(raw).items():
            if not linkage.needed:  # auditwheel tells glibc from musl by this
                relocation.patchelf("--add-needed", "libc.so.6", binary)
        with zipfile.ZipFile(wheel := self._folder / self._built.name, "w") as archive:
            for name, _ in walk(raw):
                archive.write(raw / name, name)
        return self._auditwheel(wheel, searched, {path.name for path in host_binaries(raw)})

    def _strip(self, binaries: Iterable[Path]) -> None:
        """Do this before patchelf, whose layout some versions of strip damage."""
        cell, pinned = self._context.cell, self._context.toolchain.host.pinned
        files = list(binaries)
        if files and cell.build_type == "Release" and not cell.variant.is_instrumented:
            for file in files:
                file.chmod(file.stat().st_mode | 0o200)
            strip = pinned.prefix / "bin" / f"{pinned.triple}-strip" if pinned else "strip"
            self._run("stripping", strip, "--strip-unneeded", *files)

    def _auditwheel(self, wheel: Path, searched: Sequence[Path], held: set[str]) -> Path:
        cell, host = self._context.cell, self._context.toolchain.host
        pinned, folder = host.pinned, self._folder / "repaired"
        glibc = cell.backend.glibc or (format_version(host.glibc) if pinned else "")
        machine = cell.platform.partition("-")[2]
        tag = f"manylinux_{glibc.replace('.', '_')}_{machine}" if glibc else "auto"
        flags = [f"--exclude={name}" for name in self._staying_out]
        # With a pinned toolchain, no library of this machine may end up in the wheel.
        flags += [f"--ldpaths={pinned.sysroot}/lib64:{pinned.sysroot}/usr/lib64"] if pinned else []
        # auditwheel takes a tag only for this machine's processor, but finds any by itself.
        flags += ["--plat=auto" if cell.backend.is_cross else f"--plat={tag}", f"-w{folder}"]
        env = {"AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(map(str, searched))}
        too_new = f"{wheel.name} holds a binary that is too new for {tag if glibc else 'any tag'}"
        way_out = "build all of it from source with `glibc` set, or raise that"
        try:
            self._run(
                "repairing", sys.executable, "-m", "auditwheel", "repair", *flags, wheel, **env
            )
        except BuildError as error:
            if "too-recent" in error.message:
                raise AuditError(too_new, f"{way_out}; {error.hint}") from None
            if not (missing := re.search(r'library "(.+?)" could not be located', error.message)):
                raise
            if missing[1] in held:
                raise AuditError(
                    f"no RUNPATH can lead to {missing[1]}, which is installed apart from its user",
                    "install both into the package's own folder",
                ) from None
            raise AuditError(
                f"{wheel.name} needs {missing[1]}, which is not in it, the prefix or an SDK",
                "install it into the wheel, name its package in `needs`, "
                "or leave it to the machine with `wheel.exclude`",
            ) from None
        repaired = next(folder.iterdir())
        floors = [tuple(map(int, it)) for it in re.findall(r"manylinux_(\d+)_(\d+)", repaired.name)]
        if glibc and not any(floor <= parse_version(glibc) for floor in floors):
            raise AuditError(too_new, way_out)
        return repaired

    def _link_to_suppliers(self, tree: Path, copies: Sequence[Path]) -> list[Supplier]:
        """Point each binary at the wheels that hold its libraries, and at no directory of ours."""
        context, binaries = self._context, host_binaries(tree)
        packages = context.workspace.packages(context.cell.backend)
        packages = with_dependencies(packages, [self._package.name])
        suppliers: list[Supplier] = []
        of_machine: set[str] = set()
        for binary, linkage in binaries.items():
            names = [*linkage.needed, *opened_libraries([binary], packages, context.toolchain)]
            found = {name: it for name in names if (it := self._externals.supplier(name))}
            for name in (it for it in linkage.needed if it in found and found[it].file != it):
                relocation.patchelf("--replace-needed", name, found[name].file, binary)
            folders = [tree / it.folder for it in found.values()]
            if binary in copies:  # its plugins lay beside it in the prefix
                text = binary.read_bytes()
                plugins = (it for it in binaries if it != binary and os.fsencode(it.name) in text)
                folders += [it.parent for it in plugins]
            installed = tree / _BESIDE_MODULES.sub("", str(binary.relative_to(tree)))
            runpath = relocation.relative_runpath(binary, linkage, context.prefix, tree)
            runpath += [relocation.origin_path(installed, folder) for folder in folders]
            relocation.set_runpath(binary, linkage, runpath)
            suppliers += found.values()
            of_machine.update(set(names) - found.keys())
        of_machine -= {binary.name for binary in binaries}
        if names := sorted(it for it in of_machine if not is_runtime(it)):
            context.reporter.note(f"{self._package.name}: the machine must have {', '.join(names)}")
        return suppliers

    def _require(self, metadata: Path, tree: Path, suppliers: Iterable[Supplier]) -> None:
        """Add the binaries' requirements. An installer takes them together with the project's."""
        text = metadata.read_bytes()
        listed = map(Requirement, email.message_from_bytes(text).get_all("Requires-Dist", []))
        declared = [it for it in listed if "extra" not in str(it.marker)]
        required = self._externals.requirements(suppliers, host_binaries(tree), declared)
        lines = "".join(f"Requires-Dist: {_spelled(it)}\n" for it in required if it not in declared)
        headers, _, body = text.partition(b"\n\n")
        metadata.write_bytes(headers.rstrip() + b"\n" + lines.encode() + b"\n" + body)

    def _add_licenses(self, folder: Path, carried: Carried, copies: Sequence[Path]) -> None:
        """Add those of all that it needs, since a static library or a header leaves no file."""
        context = self._context
        own = any(folder.parent.glob("LICEN[CS]E*")) or folder.exists()
        packages = [it for it in carried.packages if not (own and it.name == self._package.name)]
        licenses.copy_package_licenses(packages, context.workspace.root, folder, context.reporter)
        licenses.copy_recipe_licenses(carried.recipes, context.prefix, folder)
        needs = (it for it in carried.packages if it.name != self._package.name)
        builds = [self._build_folder, *map(context.package_folder, needs)]
        licenses.copy_source_licenses(builds, folder)
        names = {without_hash(it.name) for it in copies} - carried.libraries.keys()
        for name in sorted(names):
            soname = self._sdks.soname(f"{name.partition('.so')[0]}.so")
            library = self._sdks.find(soname) if soname else None
            if library and licenses.row_of(library, context.store):
                licenses.copy_sdk_licenses([library], context.store, folder)
            else:
                context.reporter.warn(
                    f"{self._package.name}: {name} is copied from this machine, with no licence "
                    "file; add one to the project's, or keep it out with `wheel.exclude`"
                )

    def _check_stable_abi(self, wheel: Path, tree: Path) -> None:
        if not any(tag.abi == "abi3" for tag in parse_wheel_filename(wheel.name)[3]):
            return
        way_out = "compile with Py_LIMITED_API set to the tag's Python, or drop the abi3 tag"
        if names := [it.name for it in host_binaries(tree) if ".cpython-" in it.name]:
            raise AuditError(f"{wheel.name} holds {some(names)}, for one Python only", way_out)
        try:
            self._run("auditing", sys.executable, "-m", "abi3audit", "--verbose", "--strict", wheel)
        except BuildError as error:
            cause = f"{wheel.name} does not keep to Python's stable ABI"
            raise AuditError(f"{cause}\n{error.message}", way_out) from None

    def _unpack(self, wheel: Path, name: str) -> Path:
        folder = self._folder / name
        self._run("unpacking", sys.executable, "-m", "wheel", "unpack", wheel, "--dest", folder)
        return next(folder.iterdir())

    def _run(self, step: str, *argv: str | Path, **env: str) -> None:
        path = [relocation.programs_folder(), self._context.environment().variables["PATH"]]
        env |= own_python_variables() | {"PATH": os.pathsep.join(path)}
        env[epoch.VARIABLE] = str(epoch.source_date_epoch())
        self._context.run(f"{step} the wheel of {self._package.name}", argv, log=self._log, env=env)


def _outside_folders(tree: Path) -> list[Path]:
    """List the absolute directories in which the tree's binaries look for libraries."""
    linkages = host_binaries(tree).values()
    folders = [Path(entry) for it in linkages for entry in it.runpath]
    folders += [Path(name).parent for it in linkages for name in it.needed]
    return [folder for folder in dict.fromkeys(folders) if folder.is_absolute()]


def _is_copy(name: Path, raw: Path) -> bool:
    return name.parts[0].endswith(".libs") and not (raw / name).exists()


def _tag_for_any_linux(record: Path) -> None:
    """Replace the tag that indexes refuse. A wheel that still has it loads no library."""
    text = record.read_text(encoding="utf-8")
    record.write_text(re.sub(r"(?m)^(Tag: .*-)linux_", rf"\1{_OLDEST_TAG}_", text), "utf-8")


def _spelled(requirement: Requirement) -> str:
    """Put the lower bound first."""
    return requirement.name + ",".join(sorted(map(str, requirement.specifier), reverse=True))
