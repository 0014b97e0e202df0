"""Build the wheels of a cell, for each package and Python."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.builder.cells import build_open_cells
from gpuyard.builder.opening import open_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.selection import check_names
from gpuyard.errors import ConfigError
from gpuyard.files import output_file
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package, with_dependencies
from gpuyard.model.pyproject import is_python_project
from gpuyard.model.workspace import Workspace
from gpuyard.shipping import epoch
from gpuyard.shipping.finishing import finish_wheel
from gpuyard.shipping.requirements import Externals
from gpuyard.systems.python.backend import build_wheel
from gpuyard.toolchain.interpreters import default_python, find_python
from gpuyard.toolchain.torch import fitting_torch, uses_torch


def make_wheels(request: BuildRequest, versions: Sequence[str], output: Path | None) -> list[Path]:
    workspace, (cell,), store = request.workspace, request.cells, request.store
    cell, catalog = replace(cell, relocatable=True), workspace.catalog
    output = (output or workspace.root / "dist" / cell.name).absolute()
    if output.exists() and not output.is_dir():
        raise ConfigError(f"--output: {output} is a file", "name a directory")
    packages = _chosen(workspace, cell, request.packages)
    epoch.source_date_epoch()
    pythons = [find_python(it, catalog, store) for it in versions] or [
        default_python(catalog, store)
    ]
    torches = {
        (package.name, python.executable): fitting_torch(package, cell.backend, python)
        for package in packages
        for python in pythons
        if uses_torch(package.source)
    }
    needs = [name for package in packages for name in (*package.needs, *package.recipes)]
    made: dict[Path, None] = {}
    finished: dict[tuple[str, str], Path] = {}
    with open_cells(replace(request, cells=[cell])) as (context,):
        if needs:
            build_open_cells(replace(request, packages=needs), [context])
        for package in packages:
            for python in pythons:
                torch = torches.get((package.name, python.executable))
                built = build_wheel(context, package, python, torch)
                needed = with_dependencies(workspace.packages(cell.backend), package.needs)
                siblings = [finished[it.name, python.executable] for it in needed if it in packages]
                externals = Externals(context.toolchain, torch, catalog, store, siblings)
                wheel = finish_wheel(context, package, built, externals)
                with wheel.open("rb") as source, output_file(output / wheel.name) as file:
                    shutil.copyfileobj(source, file)
                made[output / wheel.name] = None
                for each in pythons[pythons.index(python) :]:
                    finished[package.name, each.executable] = output / wheel.name
                if wheel.name.split("-")[-3] == "py3":  # it serves every Python
                    break
        if stats := context.cache.stats():
            store.reporter.note(f"cache: {stats}")
    return list(made)


def _chosen(workspace: Workspace, cell: Cell, names: Sequence[str]) -> list[Package]:
    way_out = "add a pyproject.toml whose [build-system] names scikit-build-core or setuptools"
    check_names(workspace, [cell.backend], names)
    packages = {package.name: package for package in workspace.packages(cell.backend)}
    for name in names:
        if name not in packages or not is_python_project(packages[name].source):
            raise ConfigError(f'"{name}" has no pyproject.toml that builds a wheel', way_out)
    # A wheel links and requires those of the packages that it needs.
    wanted = with_dependencies(list(packages.values()), names or packages)
    chosen = [package for package in wanted if is_python_project(package.source)]
    if not chosen:
        raise ConfigError(f"no package of {cell.backend.name} has a pyproject.toml", way_out)
    return chosen
