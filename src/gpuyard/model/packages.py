"""Resolve the packages of one backend, in dependency order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from gpuyard.errors import ConfigError
from gpuyard.model.archs import cmake_variables
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.config import Options, PackageTable, RecipeTable

T = TypeVar("T")
# The option that lists files for project() to include; `vendored` adds one.
HOOKS = "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"


@dataclass(frozen=True)
class Package:
    """A CMake project, with the settings for one backend merged in."""

    name: str
    source: Path
    libs: tuple[str, ...]
    test_libs: tuple[str, ...]
    needs: tuple[str, ...]  # other packages
    recipes: tuple[str, ...]
    options: Options
    vendored: tuple[Path, ...] = ()  # include folders that go before all others
    archs_option: str = ""

    def options_for(self, cell: Cell) -> Options:
        """Add the architectures: projects test for them before the toolchain file is read."""
        variables = cmake_variables(cell.archs)
        if cell.archs and self.archs_option:
            variables[self.archs_option] = ";".join(arch.cmake for arch in cell.archs)
        return {**variables, **self.options}


@dataclass(frozen=True)
class Recipe:
    """A Conan recipe under third_party/, with the settings for one backend merged in."""

    name: str
    folder: Path
    version: str  # empty: the recipe chooses
    options: Options
    libs: tuple[str, ...] = ()


def _for_backend(tables: Mapping[str, T], backend: Backend) -> list[T]:
    """List the vendor's table, then the backend's, so that the more exact one wins."""
    keys = dict.fromkeys([backend.vendor, backend.name])
    return [table for key in keys for name, table in tables.items() if name.lower() == key]


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def merge_package(
    name: str,
    tables: Mapping[str, PackageTable],
    backend: Backend,
    root: Path,
    vendored: tuple[Path, ...],
) -> Package:
    table = tables[name]
    layers = [table, *_for_backend(table.backend, backend)]
    needs = _unique(need for layer in layers for need in layer.needs)
    return Package(
        name=name,
        source=root / package_path(name, table),
        libs=_unique(lib.lower() for layer in layers for lib in layer.libs),
        test_libs=_unique(lib.lower() for layer in layers for lib in layer.test_libs),
        needs=tuple(need for need in needs if need in tables),
        vendored=vendored,
        recipes=tuple(need for need in needs if need not in tables),
        options={key: value for layer in layers for key, value in layer.options.items()},
        archs_option=next((one.archs_option for one in reversed(layers) if one.archs_option), ""),
    )


def package_path(name: str, table: PackageTable) -> str:
    return table.path.replace("\\", "/") or f"packages/{name}"


def merge_recipe(name: str, table: RecipeTable, backend: Backend, folder: Path) -> Recipe:
    layers = [table, *_for_backend(table.backend, backend)]
    return Recipe(
        name=name,
        folder=folder,
        version=next((layer.version for layer in reversed(layers) if layer.version), ""),
        libs=_unique(lib.lower() for layer in layers for lib in layer.libs),
        options={key: value for layer in layers for key, value in layer.options.items()},
    )


def dependency_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Sort the names so that each comes after all that it needs."""
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ConfigError(
            f"dependency cycle: {' -> '.join(reversed(error.args[1]))}",
            "remove one of these from `needs`",
        ) from None


def with_dependencies(packages: Sequence[Package], names: Iterable[str]) -> list[Package]:
    """Select the named packages and all they need. `packages` is in dependency order."""
    wanted = set(names)
    for package in reversed(packages):
        if package.name in wanted:
            wanted.update(package.needs)
    return [package for package in packages if package.name in wanted]
