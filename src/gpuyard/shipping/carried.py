"""Decide what a wheel carries of the packages and recipes that it needs."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpuyard.builder.staleness import some
from gpuyard.builder.state import (
    Installation,
    PackageState,
    ThirdPartyState,
    read_state,
    state_file,
)
from gpuyard.errors import AuditError
from gpuyard.execution.context import CellContext
from gpuyard.model.packages import Package, with_dependencies
from gpuyard.model.pyproject import is_python_project
from gpuyard.sbom.document import linked_recipes
from gpuyard.shipping.libraries import host_binaries, host_linkage, is_library_name
from gpuyard.shipping.release import Candidate, installed_candidate, is_named
from gpuyard.store.manifest import walk

# What is installed for developers and readers, or to be run by itself.
_NOT_FOR_LIBRARIES = re.compile(
    r"^(include|s?bin|share/(doc|info|man|licenses|[\w-]*completions?))/"
    r"|(^|/)(cmake|pkgconfig|python[\d.]*|site-packages)/"
    r"|\.(a|la|o|cmake|pc|h|hpp|cuh|mod|pyi?|md|rst|debug|(cpython-[\w-]+|abi3)\.so)$"
    r"|(^|/)(?i:licen[cs]e|copying|notice|readme)[^/]*$"
)


class Carried:
    """`libraries` maps sonames to the files of the prefix that the wheel in `tree` must take in."""

    def __init__(
        self, context: CellContext, package: Package, tree: Path, staying_out: Sequence[str]
    ) -> None:
        self._context, self._tree, self._staying_out = context, tree, staying_out
        workspace, folder = context.workspace, context.folder
        self.packages = with_dependencies(workspace.packages(context.cell.backend), [package.name])
        self._needs = [
            (each, read_state(state_file(folder, each.name), PackageState))
            for each in self.packages
            if each.name != package.name
        ]
        roots = [name for each in self.packages for name in each.recipes]
        self.recipes = linked_recipes(workspace, context.cell, roots, context.store)
        provided = read_state(state_file(folder), ThirdPartyState).libraries
        self._recipes = {name: it for name, it in provided.items() if name in self.recipes}
        self._held = {Path(name).name for name, _ in walk(tree)}
        self.libraries = self._linked()

    def candidates(self) -> list[Candidate]:
        workspace, cell, files = (
            self._context.workspace,
            self._context.cell,
            self.libraries.values(),
        )
        return [installed_candidate(workspace, cell, *need, files) for need in self._needs]

    def stage(self, folder: Path) -> None:
        """Copy the libraries to a folder, each under its soname."""
        folder.mkdir()
        for name, path in self.libraries.items():
            shutil.copyfile(path, folder / name)

    def faults(self) -> Iterator[AuditError]:
        taken = set(map(Path.resolve, self.libraries.values()))
        texts = [path.read_bytes() for path in (*taken, *host_binaries(self._tree))]
        for package, state in self._needs:
            if not is_python_project(package.source):
                yield from self._left_behind(package.name, state, taken, texts, with_data=True)
            elif names := [it for it in self._files(state).values() if it.resolve() in taken]:
                yield AuditError(
                    f"it links {names[0].name} of {package.name}, whose wheel does not hold that",
                    f"install the library into the wheel of {package.name}: "
                    "a copy in this one would not share its state",
                )
        for name, library in self._recipes.items():
            yield from self._left_behind(name, library, taken, texts, with_data=False)

    def _files(self, owner: Installation) -> dict[str, Path]:
        return {name: self._context.prefix / name for name in owner.files}

    def _linked(self) -> dict[str, Path]:
        owners = [*self._recipes.values(), *(state for _, state in self._needs)]
        offered = {path.name: path for owner in owners for path in self._files(owner).values()}
        linked: dict[str, Path] = {}
        linkages = list(host_binaries(self._tree).values())
        for linkage in linkages:
            for name in (Path(it).name for it in linkage.needed):
                is_there = name in linked or name in self._held
                if name in offered and not is_there and not is_named(name, self._staying_out):
                    linked[name] = offered[name]
                    linkages.extend(filter(None, [host_linkage(offered[name].resolve())]))
        return linked

    def _left_behind(
        self,
        owner: str,
        state: Installation,
        taken: Collection[Path],
        texts: Sequence[bytes],
        *,
        with_data: bool,
    ) -> Iterator[AuditError]:
        """Find the plugins and data that are installed for a library, which links none of them."""
        files = self._files(state)
        is_carried = any(path.resolve() in taken for path in files.values())

        def is_used(path: Path) -> bool:
            if not is_library_name(path.name):
                return is_carried and with_data and not host_linkage(path)
            linkage = host_linkage(path.resolve())
            is_plugin = linkage is not None and not linkage.soname
            return (is_carried and is_plugin) or any(
                bytes(Path(path.name)) + b"\0" in it for it in texts
            )

        names = [
            name
            for name, path in files.items()
            if not (_NOT_FOR_LIBRARIES.search(name) or is_named(name, self._staying_out))
            and path.name not in self._held
            and path.resolve() not in taken
            and is_used(path)
        ]
        if names:
            yield AuditError(
                f"{owner} installs {some(names)}, which the wheel would lack",
                "install it into the wheel too; if the wheel can do without it, "
                "name it in the package's `wheel.exclude`",
            )
