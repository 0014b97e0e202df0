"""Which packages and recipes a build covers in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuyard.errors import ConfigError
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.checks import errors_at, require
from gpuyard.model.config import FILE_NAME, Options
from gpuyard.model.packages import Package, Recipe, with_dependencies
from gpuyard.model.workspace import Workspace


@dataclass(frozen=True)
class Selection:
    packages: list[Package]
    recipes: list[Recipe]
    # Every package of the backend, selected or not, in dependency order.
    all_names: tuple[str, ...]


def select(
    workspace: Workspace, cells: Sequence[Cell], names: Sequence[str], defines: Options
) -> dict[Cell, Selection]:
    """With `names`, cells that have none of them are left out."""
    backends = dict.fromkeys(cell.backend for cell in cells)
    chosen = {backend: _select(workspace, backend, names, defines) for backend in backends}
    built = {name for selection in chosen.values() for name in selection.all_names}
    for name in names:
        with errors_at("--package"):
            require("package", name, [*workspace.config.package, *workspace.recipe_folders])
        if name in workspace.config.package and name not in built:
            raise ConfigError(
                f'package "{name}" is not built for {", ".join(b.name for b in backends)}',
                f"see its `vendors` in {FILE_NAME}",
            )
    return {
        cell: selection
        for cell in cells
        if (selection := chosen[cell.backend]).packages or selection.recipes or not names
    }


def _select(
    workspace: Workspace, backend: Backend, names: Sequence[str], defines: Options
) -> Selection:
    everything = workspace.packages(backend)
    packages = with_dependencies(everything, names) if names else everything
    for package in packages:
        if not (package.source / "CMakeLists.txt").is_file():
            raise ConfigError(
                f'{FILE_NAME}: package "{package.name}": no CMakeLists.txt in {package.source}',
                f"set `path` to the project's folder, relative to {FILE_NAME}",
            )
        for folder in package.vendored:
            if not folder.is_dir():
                raise ConfigError(
                    f"{FILE_NAME}: the vendored headers' folder {folder} does not exist",
                    "correct `vendored` in its [[include]] rule, or check out its submodule",
                )
    recipes = workspace.recipes(backend, packages if names else None)
    needed = {recipe.name for recipe in recipes}
    recipes += [
        workspace.recipe(name, backend)
        for name in dict.fromkeys(names)
        if name in workspace.recipe_folders and name not in {*needed, *workspace.config.package}
    ]
    packages = [replace(package, defines=defines) for package in packages] if defines else packages
    return Selection(packages, recipes, tuple(package.name for package in everything))
