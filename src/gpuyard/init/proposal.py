"""Propose the config that builds a repository's projects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard import vendors
from gpuyard.init import usage
from gpuyard.init.projects import Project
from gpuyard.model.archs import archs_part
from gpuyard.model.catalog import Catalog
from gpuyard.model.config import BackendTable, Config, PackageExtras, PackageTable
from gpuyard.model.packages import dependency_order


@dataclass
class _Draft:
    project: Project
    vendors: list[str]
    needs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def propose(root: Path, projects: Sequence[Project]) -> tuple[Config, list[str]]:
    """Return the config, and warnings about it."""
    drafts: dict[str, _Draft] = {}
    for project in projects:
        drafts[_free_name(project, drafts)] = _Draft(project, usage.vendors(project))
    recipes = [path.parent.name for path in root.glob("third_party/*/conanfile.py")]
    _connect(drafts)
    packages = {name: _table(draft, drafts, recipes, root) for name, draft in drafts.items()}
    notes = [f"{name}: {note}" for name, draft in drafts.items() for note in draft.notes]
    return Config(backend=_backends(list(drafts.values())), package=packages), notes


def _free_name(project: Project, taken: Mapping[str, object]) -> str:
    written = project.named("project")[0].first
    name = project.folder.name if "$" in written else written
    name = re.sub(r"[^a-z0-9_+-]+", "-", name.lower()).strip("+-")[:60] or "project"
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next(free for free in [name, *numbered] if free not in taken)


def _exported_names(project: Project) -> Iterator[str]:
    """Yield the names that find_package may use for a project, the likeliest first."""
    installed = [word for command in project.named("install") for word in command.arguments]
    for word in [*installed, *sorted(project.file_names)]:
        if config := re.search(r"(?:^|/)([\w+-]+?)-?config\.cmake(\.in)?$", word.lower()):
            yield config[1]
    yield project.named("project")[0].first.lower()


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


def _table(
    draft: _Draft, drafts: Mapping[str, _Draft], recipes: Sequence[str], root: Path
) -> PackageTable:
    project = draft.project
    sought = {command.first.lower() for command in project.named("find_package")}
    libraries = {vendor: usage.libraries(project, vendor) for vendor in draft.vendors}
    of_a_vendor = {name for _, others in libraries.values() for name in others}
    everywhere = [need for need in draft.needs if set(draft.vendors) <= set(drafts[need].vendors)]
    extras = {}
    for vendor, (_, others) in libraries.items():
        needs = [need for need in draft.needs if vendor in drafts[need].vendors]
        needs = [need for need in needs if need not in everywhere]
        extras[vendor] = PackageExtras(
            needs=(*needs, *(name for name in others if name in recipes)),
            options=usage.vendor_options(project, vendor),
            archs_option=usage.archs_option(project, vendor),
        )
        if missing := [name for name in others if name not in recipes]:
            draft.notes.append(
                f"the {vendor} toolkit here lacks {', '.join(missing)}: "
                "add an [[sdk]] row or a recipe, or give the backend a `root`"
            )
    draft.notes += dict.fromkeys(usage.warnings(project))
    return PackageTable(
        path=project.folder.relative_to(root).as_posix(),
        vendors=None if len(draft.vendors) == len(vendors.NAMES) else tuple(draft.vendors),
        libs=tuple(name for known, _ in libraries.values() for name in known),
        needs=(*everywhere, *sorted(sought.intersection(recipes) - of_a_vendor - set(drafts))),
        options=usage.common_options(project),
        backend={vendor: table for vendor, table in extras.items() if table != PackageExtras()},
    )


def _backends(drafts: Sequence[_Draft]) -> dict[str, BackendTable]:
    catalog = Catalog()
    used = {vendor for draft in drafts for vendor in usage.gpu_vendors(draft.project)}
    backends = {
        f"{vendor}-{catalog.default_version(vendor)}": BackendTable(
            archs=archs_part(vendor).EXAMPLES
        )
        for vendor in vendors.GPU
        if vendor in used
    }
    if not backends or any(vendors.HOST in draft.vendors for draft in drafts):
        backends[vendors.HOST] = BackendTable()
    return backends
