"""Propose the config that builds a repository's projects."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpuyard import vendors
from gpuyard.errors import ConfigError
from gpuyard.init import extensions, host_libraries, options, usage
from gpuyard.init.projects import Project
from gpuyard.model.archs import archs_part, parse_arch
from gpuyard.model.catalog import Catalog
from gpuyard.model.config import BackendTable, Config, PackageExtras, PackageTable, WheelMatrix
from gpuyard.model.libraries import known_libraries
from gpuyard.model.packages import dependency_order
from gpuyard.model.pyproject import build_requirements
from gpuyard.model.recipes import find_recipes
from gpuyard.model.versions import parse_version
from gpuyard.systems.python.system import PythonProject
from gpuyard.systems.table import SYSTEMS
from gpuyard.toolchain.torch import uses_torch

_GLIBC = "2.28"  # it pins the toolchain, and is that of torch's own wheels


@dataclass
class _Draft:
    project: Project
    vendors: list[str]
    needs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    needs_machine: bool = False  # for libraries that a pinned toolchain would not find


def propose(root: Path, found: Sequence[Project]) -> tuple[Config, list[str]]:
    """Return the config, and warnings about it."""
    projects = [project for project in found if not usage.other_model(project)] or found
    notes = [
        f"left out {project.folder.relative_to(root)}: no backend compiles {model}"
        for project in found
        if project not in projects and (model := usage.other_model(project))
    ]
    drafts: dict[str, _Draft] = {}
    for project in projects:
        drafts[_free_name(project, drafts)] = _Draft(project, usage.project_vendors(project))
    with_torch = [it for it in drafts.values() if uses_torch(it.project.folder)]
    torch = extensions.torch_backend() if with_torch else None
    for draft in with_torch:
        if torch and draft.project.is_python and usage.gpu_vendors(draft.project):
            draft.vendors = [torch.vendor]  # for ROCm, torch translates the CUDA sources
    recipes = list(find_recipes(root))
    _connect(drafts)
    versions = _toolkit_versions(list(drafts.values()))
    if torch and torch.vendor in versions:
        versions[torch.vendor] = torch.version
    packages = {
        name: _table(draft, drafts, recipes, versions, root) for name, draft in drafts.items()
    }
    notes += [f"{name}: {note}" for name, d in drafts.items() for note in dict.fromkeys(d.notes)]
    unpinned = {vendor for it in drafts.values() if it.needs_machine for vendor in it.vendors}
    backends = _backends(list(packages.values()), versions, unpinned)
    if torch and (name := f"{torch.vendor}-{torch.version}") in backends:
        backends[name] = replace(backends[name], archs=torch.archs)
    wheel = WheelMatrix(python=extensions.wheel_pythons([it.folder for it in projects]))
    config = Config(backend=backends, package=packages)
    return replace(config, wheel=wheel) if wheel.python else config, notes


def _plain_name(written: str) -> str:
    return re.sub(r"[^a-z0-9_+-]+", "-", written.lower()).strip("+-")[:60] or "project"


def _free_name(project: Project, taken: Mapping[str, object]) -> str:
    name = _plain_name(project.name)
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next(free for free in [name, *numbered] if free not in taken)


def _exported_names(project: Project) -> Iterator[str]:
    """Yield the names that find_package may use for a project, the likeliest first."""
    installed = [word for command in project.named("install") for word in command.arguments]
    for word in [*installed, *sorted(project.file_names)]:
        if config := re.search(r"(?:^|/)([\w+-]+?)-?config\.cmake(\.in)?$", word.lower()):
            yield config[1]
    yield project.name.lower()


def _connect(drafts: Mapping[str, _Draft]) -> None:
    """Fill in `needs`, and limit a package to the vendors of its required dependencies."""
    providers = {
        exported: name
        for name, draft in drafts.items()
        for exported in _exported_names(draft.project)
    }
    required: dict[str, list[str]] = {name: [] for name in drafts}
    for name, draft in drafts.items():
        for command in draft.project.named("find_package"):
            need = providers.get(command.first.lower(), name)
            if need == name:
                continue
            if _reaches(need, name, drafts):
                draft.notes.append(f"it and {need} look for each other; it is built first")
                continue
            draft.needs = list(dict.fromkeys([*draft.needs, need]))
            if "REQUIRED" in command.arguments and not command.conditional:
                required[name].append(need)
    for name in dependency_order(required):
        for need in required[name]:
            drafts[name].vendors = [v for v in drafts[name].vendors if v in drafts[need].vendors]


def _reaches(start: str, goal: str, drafts: Mapping[str, _Draft]) -> bool:
    seen = [start]
    for name in seen:
        seen += [need for need in drafts[name].needs if need not in seen]
    return goal in seen


def _toolkit_versions(drafts: Sequence[_Draft]) -> dict[str, str]:
    """Map each GPU vendor that some package is written for to its default version.

    The newest that fits takes its place if a package refuses the default.
    """
    used = {
        vendor
        for draft in drafts
        for vendor in draft.vendors
        if len(draft.vendors) == 1 or vendor in usage.gpu_vendors(draft.project)
    }
    catalog, versions = Catalog(), {}
    for vendor in filter(used.__contains__, vendors.GPU):
        least = max(usage.least_version(draft.project, vendor) for draft in drafts)
        major = max(usage.required_major(draft.project, vendor) for draft in drafts)
        choices = [catalog.default_version(vendor), *reversed(catalog.versions(vendor))]
        fitting = [it for it in choices if parse_version(it) >= least]
        fitting = [it for it in fitting if major in ((), parse_version(it)[:1])]
        for draft in (it for it in drafts if vendor in it.vendors):
            fitting = _before_removals(draft, vendor, fitting)
        versions[vendor] = fitting[0] if fitting else catalog.versions(vendor)[-1]
    return versions


def _before_removals(draft: _Draft, vendor: str, versions: list[str]) -> list[str]:
    """Keep the versions that still have what the sources use, if there are any."""
    for (owner, major), source in draft.project.outdated.items():
        older = [it for it in versions if parse_version(it) < (major,)]
        if owner == vendor and older and older != versions:
            versions = older
            draft.notes.append(f"{str(source)!r} uses a name that {vendor} {major} has removed")
    return versions


def _table(
    draft: _Draft,
    drafts: Mapping[str, _Draft],
    recipes: Sequence[str],
    versions: Mapping[str, str],
    root: Path,
) -> PackageTable:
    project = draft.project
    sought = {command.first.lower() for command in project.named("find_package")}
    # The built-in ones are not for every vendor, so they count only where a vendor links them.
    sought = {name for name in sought if (root / "third_party" / name).is_dir()}
    supplied = {*recipes, *(name for d in drafts.values() for name in _exported_names(d.project))}
    # The back end finds its build requirements, such as nanobind.
    supplied |= {re.split(r"[^\w.-]", it.lower())[0] for it in build_requirements(project.folder)}
    everywhere = [need for need in draft.needs if set(draft.vendors) <= set(drafts[need].vendors)]
    libs, vendor_recipes, extras = host_libraries.built_in(project), set(), {}
    example = None if project.system else options.examples().get(project.name.lower())
    for vendor in draft.vendors:
        known, others = usage.libraries(project, vendor)
        known = [name for name in known if name != project.name.lower()]  # it is that library
        others += [name for name in known if name in recipes]
        for name in (name for name in known if name not in recipes):
            if note := _unpinned_note(name, versions.get(vendor, "")):
                draft.notes.append(note)
            else:
                libs.append(name)
        libs += usage.translators(project, vendor) if vendor in versions else []
        vendor_recipes |= set(others)
        needs = [need for need in draft.needs if vendor in drafts[need].vendors]
        needs = [need for need in needs if need not in everywhere]
        extras[vendor] = replace(
            _vendor_settings(project, vendor),
            needs=(*needs, *(name for name in others if name in recipes)),
        )
        if missing := [name for name in others if name not in recipes]:
            draft.notes.append(
                f"the {vendor} toolkit here lacks {', '.join(missing)}: "
                "add an [[sdk]] row or a recipe, or give the backend a `root`"
            )
    required = list(host_libraries.notes(project, {*supplied, *vendor_recipes, *libs}))
    draft.needs_machine = bool(required) or host_libraries.takes_from_machine(project)
    draft.notes += required
    draft.notes += usage.warnings(project)
    return PackageTable(
        path=project.folder.relative_to(root).as_posix(),
        system=_system_to_name(project),
        vendors=None if len(draft.vendors) == len(vendors.NAMES) else tuple(draft.vendors),
        libs=tuple(libs),
        needs=(*everywhere, *sorted(sought.intersection(recipes) - vendor_recipes - set(drafts))),
        options=options.common_options(project),
        # No reading of its files can tell whether a project will choose its own.
        force_archs=bool(example or usage.gpu_vendors(project)) or None,
        env=extensions.build_switches(project.folder),
        backend={vendor: table for vendor, table in extras.items() if table != PackageExtras()},
        arch=example.arch if example else {},
    )


def _system_to_name(project: Project) -> Literal["meson", "make", "python"] | None:
    """Name the build system, if the project's files would choose another."""
    if project.is_python:
        return None if PythonProject.claims(project.folder) else "python"
    first = next((name for name, it in SYSTEMS.items() if it.claims(project.folder)), None)
    if project.system in ("", first):
        return None
    return "meson" if project.system == "meson" else "make"


def _vendor_settings(project: Project, vendor: str) -> PackageExtras:
    """Find the options that give a project its vendor and toolkit."""
    if project.system == "make" and vendor in usage.gpu_vendors(project):
        return PackageExtras(options=options.make_switches(project, vendor))
    if project.system:
        return PackageExtras()
    chosen = options.vendor_options(project, vendor)
    if vendor not in usage.gpu_vendors(project) or project.name.lower() in options.examples():
        return PackageExtras(options=chosen)
    driver = usage.cxx_driver(project, vendor)
    return PackageExtras(
        options=chosen | ({"CMAKE_CXX_COMPILER": driver} if driver else {}),
        root_option=options.root_option(project, vendor),
    )


def _unpinned_note(name: str, version: str) -> str:
    """Say what to do about a library that the toolkit lacks at this version, if it does."""
    library = known_libraries()[name]
    try:
        if library.component and version:
            Catalog().resolve(library.vendor, version, components=[library.component])
    except ConfigError as error:
        return f'it uses "{name}", left out of `libs` because {error.message} ({error.hint})'
    return ""


def _backends(
    tables: Sequence[PackageTable], versions: Mapping[str, str], unpinned: Container[str]
) -> dict[str, BackendTable]:
    glibc = {vendor: "" if vendor in unpinned else _GLIBC for vendor in vendors.NAMES}
    # Options for each architecture show that a project takes one at a time.
    split = {parse_arch(arch).vendor for table in tables for arch in table.arch}
    backends = {
        f"{vendor}-{version}": BackendTable(
            archs=archs_part(vendor).EXAMPLES, split=vendor in split, glibc=glibc[vendor]
        )
        for vendor, version in versions.items()
    }
    if not backends or any(t.vendors is None or vendors.HOST in t.vendors for t in tables):
        backends[vendors.HOST] = BackendTable(glibc=glibc[vendors.HOST])
    return backends
