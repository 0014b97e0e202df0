"""Install a wheel and its requirements as a user would, and load its extension modules.

What comes from an index is kept in the store, so that only the first run needs one.
"""

import json
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from gpuyard import process, vendors
from gpuyard.elf.reader import Linkage
from gpuyard.errors import AuditError, ConfigError
from gpuyard.execution.context import CellContext
from gpuyard.files import remove
from gpuyard.model.checks import errors_at
from gpuyard.model.packages import Package
from gpuyard.shipping import load_modules
from gpuyard.shipping.libraries import host_binaries, opened_libraries, wheels_part
from gpuyard.shipping.requirements import Externals
from gpuyard.store import sites
from gpuyard.store.store import Store
from gpuyard.testing.runner.borrowing import closure, top_entries
from gpuyard.testing.runner.environments import assemble, canonical, distributions, files_of
from gpuyard.testing.runner.instrumented import preloading
from gpuyard.testing.runner.plan import WheelEnvironment
from gpuyard.toolchain.flags import sanitizer_options
from gpuyard.toolchain.inherited import machine_variables
from gpuyard.toolchain.loading import SdkLibraries
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.python import Python
from gpuyard.toolchain.stubs import with_stubs

TORCH = "torch"
_MISSING = re.compile(r"([^\s/:]+): cannot open shared object file")


@dataclass(frozen=True)
class BuiltWheel:
    package: Package
    path: Path
    python: str  # the one that built it
    torch: str  # the minor version that it was built against, if any
    externals: Externals

    @property
    def distribution(self) -> str:
        return canonical(self.path.name.partition("-")[0])


@dataclass(frozen=True)
class Installed:
    """A wheel, installed for one Python."""

    wheel: BuiltWheel
    python: Python
    folder: Path  # a site with the wheel, and those of the repository that it requires
    layers: list[Path]  # sites of the store with all else, but torch
    borrowed: Mapping[str, metadata.Distribution]  # torch, and what it requires
    has_torch: bool
    requirements: list[Requirement]  # those that no wheel of the repository meets

    def environment(self) -> WheelEnvironment:
        own = distributions(map(sites.site_packages, [self.folder, *self.layers]))
        links = top_entries(it for name, it in self.borrowed.items() if name not in own)
        if self.has_torch and self.python.torch:  # one that was built in place has no metadata
            links.append(self.python.torch.folder)
        return WheelEnvironment(
            python=self.python.name,
            interpreter=self.python.executable,
            wheel=str(self.folder),
            layers=list(map(str, reversed(self.layers))),
            links=links,
            prefix=self._prefix(),
            takes=[],
            built_with=[],
            torch_toolkit={},
        )

    def binaries(self) -> dict[Path, Linkage]:
        """Map the wheel's own binaries, by their paths in the site."""
        own = set(self._files())
        found = host_binaries(self.folder).items()
        return {path.relative_to(self.folder): it for path, it in found if path in own}

    def _files(self) -> Iterable[Path]:
        return files_of(distributions([sites.site_packages(self.folder)])[self.wheel.distribution])

    def _prefix(self) -> str:
        """Find the folder that CMake's install rules filled, by its `lib`."""
        site = sites.site_packages(self.folder)
        inside = (it.parent.relative_to(site) for it in self._files() if it.is_relative_to(site))
        found = (it.parts[: it.parts.index("lib")] for it in inside if "lib" in it.parts)
        return "/".join(next(iter(sorted(found, key=lambda parts: (len(parts), parts))), ()))


def markers_of(python: Python) -> dict[str, str]:
    return {"python_version": python.version, "python_full_version": python.build.split()[0]}


def is_vendors(distribution: str) -> bool:
    """Check for a wheel in which a GPU vendor publishes its libraries."""
    parts = filter(None, (vendors.parts(vendor).wheels for vendor in vendors.GPU))
    return any(canonical(distribution).startswith(part.NAME_PREFIXES) for part in parts)


def install(
    context: CellContext,
    wheel: BuiltWheel,
    python: Python,
    others: Sequence[BuiltWheel],
    test_requires: Sequence[str] = (),
) -> Installed:
    """Install a wheel, with those of `others` that it requires, and all else from the index."""
    python = with_real_paths(python)
    ours = {each.distribution: each.path for each in [*others, wheel]}
    declared = {name: _metadata(path) for name, path in ours.items()}
    markers, own = markers_of(python), Requirement(wheel.distribution)
    for_use = closure([own], declared, markers)
    asked = [
        it for it in map(_parse, test_requires) if not it.marker or it.marker.evaluate(markers)
    ]
    required = closure([own, *asked], declared, markers)
    names = dict.fromkeys(canonical(it.name) for it in required)
    for requirement in required:
        found = declared.get(canonical(requirement.name))
        if found and not requirement.specifier.contains(found.version, prereleases=True):
            raise AuditError(
                f"{wheel.path.name} requires {requirement}, and that wheel is {found.version}",
                "correct the requirement or the version",
            )
    folder = context.folder / "installed" / sites.digest(wheel.path.name, python, test_requires)
    remove(folder)
    files = [str(ours[name]) for name in names if name in ours]
    pip = ["install", "--no-index", "--no-deps", "--no-compile", *files]
    target = sites.make_environment(python.executable, folder)
    sites.run_pip(context.store, target, pip, f"install {wheel.path.name} for Python {python.name}")
    sites.detach(folder)

    has_torch = bool(python.torch and (wheel.torch or TORCH in names))
    borrowed = _torch_closure(python) if has_torch else {}
    supplied = {*ours, *([TORCH] if has_torch else [])}
    layers: list[Path] = []
    # The tests' own go in a second site, so that the first also serves `wheel`.
    for requirements in [for_use, *([required] if required != for_use else [])]:
        wanted = [it for it in requirements if canonical(it.name) not in supplied]
        wanted = [it for it in wanted if context.workspace.runtime or not is_vendors(it.name)]
        if wanted:
            with errors_at(wheel.path.name):
                layers.append(_layer(context.store, python, wanted, layers, borrowed))
    outside = [it for it in required if canonical(it.name) not in ours]
    return Installed(wheel, python, folder, layers, borrowed, has_torch, outside)


def machine_libraries(
    context: CellContext, installed: Installed, *, has_vendors_wheels: bool
) -> dict[str, Path]:
    """Map the SDKs' libraries that the wheel uses, and that no installed wheel supplies."""
    toolchain, wheel = context.toolchain, installed.wheel
    libraries, binaries = SdkLibraries(toolchain), host_binaries(installed.folder)
    names = {name for linkage in binaries.values() for name in linkage.needed}
    names.update(opened_libraries(binaries, [wheel.package], toolchain))
    found = dict(toolchain.flags.runtimes)
    for name in sorted(names):
        supplier = wheel.externals.supplier(name)
        is_supplied = supplier and (has_vendors_wheels or not is_vendors(supplier.name))
        if not is_supplied and (path := libraries.find(name)):
            found[name] = path
    return found


def machine_folders(toolchain: Toolchain, needed: Collection[str]) -> list[str]:
    """List the folders that stand for a user's machine, which has those libraries."""
    is_installed_apart = toolchain.cell.archs and not wheels_part(toolchain)
    folders = SdkLibraries(toolchain).folders if needed or is_installed_apart else ()
    return list(map(os.path.normpath, folders))


def check_loading(context: CellContext, installed: Installed) -> None:
    """Load each extension module and library of the wheel, in an environment with nothing else."""
    wheel, folder = installed.wheel, context.folder / "installed" / "loading"
    remove(folder)
    site = assemble(installed.environment(), folder)
    binaries = {folder / path: linkage for path, linkage in installed.binaries().items()}
    linked = {name for linkage in binaries.values() for name in linkage.needed}
    files = {
        str(path): _module_name(path, site)
        for path in binaries
        if re.search(r"\.so(\.\d+)*$", path.name) and path.name not in linked
    }
    if not files:
        return
    request, reply = folder / "request.json", folder / "reply.json"
    request.write_text(json.dumps({"first": [TORCH] if wheel.torch else [], "files": files}))
    needed = machine_libraries(context, installed, has_vendors_wheels=context.workspace.runtime)
    path = [*machine_folders(context.toolchain, needed), machine_variables().get("LD_LIBRARY_PATH")]
    env = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, path))}
    python = [*preloading(list(context.toolchain.flags.runtimes)), str(folder / "bin" / "python")]
    (log := context.log(f"{wheel.package.name}-loading")).unlink(missing_ok=True)
    context.run(
        f"loading {wheel.path.name}",
        [*python, "-I", "-B", load_modules.__file__, request, reply],
        log=log,
        env=with_stubs(env, context.toolchain, folder) | sanitizer_options(context.toolchain),
        cwd=folder,
    )
    held = {path.name for path in binaries}
    for file, (kind, message) in json.loads(reply.read_bytes()).items():
        name, cause = os.path.relpath(file, site), message.replace(f"{site}/", "")
        text = f"{wheel.path.name}: Python {installed.python.name} cannot load {name}: {cause}"
        missing = match[1] if (match := _MISSING.search(message)) else ""
        if missing and not (missing in held or wheel.externals.supplier(missing)):
            context.reporter.warn(f"{text}; the machines of its users must have {missing}")
        elif kind == load_modules.RAISED:
            hint = f"run `gpuyard test {context.cell.backend.name} --wheel`"
            context.reporter.warn(f"{text}; it may need a GPU, so {hint}")
        else:
            raise AuditError(
                text,
                "link what it uses, and list what it imports in the project's dependencies; "
                f"to try it, run {folder / 'bin' / 'python'}",
            )


def with_real_paths(python: Python) -> Python:
    """An installed torch lies behind a link, which the next target changes."""
    torch = python.torch and replace(python.torch, folder=os.path.realpath(python.torch.folder))
    folders = list(map(os.path.realpath, python.site_packages))
    return replace(python, torch=torch, site_packages=folders)


def _module_name(path: Path, site: Path) -> str:
    """Return "" for a library, and for a file that `import` cannot name."""
    parts = [*Path(os.path.relpath(path, site)).parts[:-1], path.name.partition(".")[0]]
    is_library = path.name.startswith("lib") and not re.search(r"\.(cpython-|abi3)", path.name)
    return "" if is_library or not all(map(str.isidentifier, parts)) else ".".join(parts)


def _metadata(wheel: Path) -> metadata.Distribution:
    (folder,) = (it for it in zipfile.Path(wheel).iterdir() if it.name.endswith(".dist-info"))
    return metadata.PathDistribution(folder)


def _parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise ConfigError(
            f'wheel.test_requires: "{text}" is not valid: {str(error).splitlines()[0]}',
            'write each as pip takes it, such as "numpy>=2"',
        ) from None


def _torch_closure(python: Python) -> dict[str, metadata.Distribution]:
    installed = distributions(python.site_packages)
    names = (canonical(it.name) for it in closure([_parse(TORCH)], installed, markers_of(python)))
    return {name: installed[name] for name in names if name in installed}


def _layer(
    store: Store,
    python: Python,
    requirements: Iterable[Requirement],
    below: Sequence[Path],
    borrowed: Mapping[str, metadata.Distribution],
) -> Path:
    """Return a site with what the requirements need beyond the sites below it, and torch."""
    present = {**borrowed, **distributions(map(sites.site_packages, reversed(below)))}
    wanted = sorted(set(map(str, requirements)))
    # So that pip keeps to that torch's own pins.
    pins = [f"{TORCH}=={borrowed[TORCH].version}"] if TORCH in borrowed else []
    versions = sorted((name, it.version) for name, it in present.items())
    name = f"requirements-py{python.name}-{sites.digest(wanted, versions, sites.index_digest())}"
    return sites.stored_site(store, name, partial(_fill, store, python, wanted, pins, present))


def _fill(
    store: Store,
    python: Python,
    wanted: Sequence[str],
    pins: Sequence[str],
    present: Mapping[str, metadata.Distribution],
    folder: Path,
) -> None:
    task = f"{', '.join(Requirement(it).name for it in wanted)} for Python {python.name}"
    store.reporter.note(f"installing {task}")
    target = sites.make_environment(python.executable, folder)
    # pip sees copies of the metadata of what is there, so it can change none of that.
    with process.temporary_directory() as visible:
        for name, distribution in present.items():
            (info := visible / f"{name.replace('-', '_')}-{distribution.version}.dist-info").mkdir()
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
            (info / "METADATA").write_text(text or "", "utf-8")
        (pth := sites.site_packages(folder) / "present.pth").write_bytes(bytes(visible))
        pip = ["install", "--no-compile", "--", *wanted, *pins]
        sites.run_pip(store, target, pip, f"install {task}")
        pth.unlink()
    sites.detach(folder)
