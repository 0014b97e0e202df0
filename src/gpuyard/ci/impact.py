"""Which packages and recipes of which cells a change can affect. In doubt, all of them."""

import os
import re
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from gpuyard.ci.git import Changes, changes_since
from gpuyard.errors import GpuyardError
from gpuyard.events import Reporter
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.config import FILE_NAME, LOCK_NAME
from gpuyard.model.packages import Package, package_path
from gpuyard.model.workspace import Workspace, read_workspace
from gpuyard.toolchain.needs import backend_requests


class _Everything(Exception):
    """The reason why nothing can be left out."""


def all_parts(workspace: Workspace, backend: Backend) -> list[str]:
    """The names that `--package` takes."""
    recipes = [recipe.name for recipe in workspace.recipes(backend)]
    return recipes + [package.name for package in workspace.packages(backend)]


def affected(
    workspace: Workspace, cells: Sequence[Cell], ref: str, ignore: Sequence[str], reporter: Reporter
) -> dict[Cell, list[str]]:
    """For each cell that the changes since `ref` can affect, its affected packages and recipes."""
    try:
        change = _Change(workspace, changes_since(workspace.root, ref), ignore)
        parts = {backend: change.parts(backend) for backend in {cell.backend for cell in cells}}
    except (GpuyardError, _Everything) as doubt:
        reporter.note(f"keeping everything since {ref}: {doubt}")
        parts = {cell.backend: all_parts(workspace, cell.backend) for cell in cells}
    return {cell: parts[cell.backend] for cell in cells if parts[cell.backend]}


class _Change:
    def __init__(self, workspace: Workspace, changes: Changes, ignore: Sequence[str]) -> None:
        self._now = workspace
        config_files = [workspace.root / FILE_NAME, workspace.root / LOCK_NAME]
        edited = any(file in changes.files for file in config_files)
        self._before = _workspace_before(changes) if edited else workspace
        if self._before.config.include != workspace.config.include:
            raise _Everything("the include rules changed")
        self._files = [file for file in changes.files if file not in config_files]
        self._check_all_are_owned(ignore)

    def _check_all_are_owned(self, ignore: Sequence[str]) -> None:
        root = self._now.root
        owners = [root / "third_party" / name for name in self._now.recipe_folders]
        for workspace in (self._before, self._now):
            owners += [root / package_path(*item) for item in workspace.config.package.items()]
        shared = [root / rule.vendored for rule in self._now.config.include if rule.vendored]
        shared += [Path(row.path) for row in self._now.config.sdk if row.path]
        shared += [backend.root for backend in self._now.backends() if backend.root]
        for file in self._files:
            name = os.path.relpath(file, root)
            ignored = any(fnmatchcase(name, pattern) for pattern in ignore)
            if _is_in(file, shared):
                raise _Everything(f"any package may use {name}")
            if not ignored and not _is_in(file, owners):
                raise _Everything(f"{name} is in no package")

    def parts(self, backend: Backend) -> list[str]:
        if self._backend_changed(backend):
            return all_parts(self._now, backend)
        recipes = self._changed_recipes(backend)
        sdks = self._changed_sdks(backend)
        if backend.vendor in sdks:
            return all_parts(self._now, backend)
        unchanged = self._before.packages(backend)
        needed_before = {recipe.name for recipe in self._before.recipes(backend)}
        hit = [
            recipe.name
            for recipe in self._now.recipes(backend)
            if recipe.name in recipes or recipe.name not in needed_before or (sdks and recipe.libs)
        ]
        for package in self._now.packages(backend):
            if (
                package not in unchanged
                or self._touched(package.source)
                or any(need in hit for need in package.needs + package.recipes)
                or sdks & _sdk_names(package)
            ):
                hit.append(package.name)
        return hit

    def _backend_changed(self, backend: Backend) -> bool:
        before, now = self._before, self._now
        return before.config.backend.get(backend.name) != now.config.backend.get(backend.name)

    def _changed_sdks(self, backend: Backend) -> set[str]:
        """A toolkit that only gains or loses components has not changed for other packages."""
        before, now = (
            {
                (name, row.component): row
                for name, request in backend_requests(workspace, backend, tests=True).items()
                for row in request.sdk.rows
            }
            for workspace in (self._before, self._now)
        )
        return {key[0] for key, row in now.items() if before.get(key, row) != row}

    def _changed_recipes(self, backend: Backend) -> set[str]:
        """One recipe counts as needing another if its conanfile has the other's name."""
        folders = self._now.recipe_folders
        changed = {
            name
            for name, folder in folders.items()
            if self._touched(folder)
            or self._before.recipe(name, backend) != self._now.recipe(name, backend)
        }
        texts = {name: (folders[name] / "conanfile.py").read_text("latin-1") for name in folders}
        pending = list(changed)
        while pending:
            mention = re.compile(rf"\b{re.escape(pending.pop())}\b")
            users = [
                name for name in folders if name not in changed and mention.search(texts[name])
            ]
            changed.update(users)
            pending += users
        return changed

    def _touched(self, folder: Path) -> bool:
        return any(_is_in(file, [folder]) for file in self._files)


def _sdk_names(package: Package) -> set[str]:
    return {lib.partition("/")[0] for lib in package.libs + package.test_libs}


def _is_in(file: Path, folders: Sequence[Path]) -> bool:
    """A folder may also lie within `file`, which is then a submodule or a link."""
    places = [Path(os.path.normpath(folder)) for folder in folders]
    return any(file.is_relative_to(place) or place.is_relative_to(file) for place in places)


def _workspace_before(changes: Changes) -> Workspace:
    with tempfile.TemporaryDirectory() as scratch:
        for name in (FILE_NAME, LOCK_NAME):
            if (content := changes.before(name)) is not None:
                Path(scratch, name).write_bytes(content)
            elif name == FILE_NAME:
                raise _Everything(f"{FILE_NAME} is new")
        return read_workspace(changes.root, config_folder=Path(scratch))
