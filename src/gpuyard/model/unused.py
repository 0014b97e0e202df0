"""Find the parts of a config that apply to no backend, as after a toolkit was upgraded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuyard import vendors
from gpuyard.model.cells import Cell
from gpuyard.model.config import FILE_NAME, Config
from gpuyard.model.packages import arch_names
from gpuyard.model.workspace import Workspace


def unused_tables(workspace: Workspace, in_use: Sequence[Cell] = ()) -> list[str]:
    """Describe each as a warning. The cells `in_use` count as if the config had them.

    What is written for a whole vendor is never named: it applies to every backend of that vendor,
    and a backend needs no table.
    """
    config = workspace.config
    known = {*vendors.NAMES, *config.backend, *(cell.backend.name for cell in in_use)}
    found = [
        f"{place} applies to no configured backend: change or remove it, "
        f'or add [backend."{name.lower()}"]'
        for place, name in _selectors(config)
        if name.lower() not in known
    ]
    found += _unused_arch_tables(workspace, in_use)
    return [f"{FILE_NAME}: {text}" for text in found]


def _selectors(config: Config) -> Iterator[tuple[str, str]]:
    """List each place that names a vendor or a backend, with that name."""
    for owner, package in config.package.items():
        yield from ((f'package.{owner}.backend."{name}"', name) for name in package.backend)
        for name in package.vendors or ():
            yield f'"{name}" in package.{owner}.vendors', name
    for owner, recipe in config.third_party.items():
        yield from ((f'third_party.{owner}.backend."{name}"', name) for name in recipe.backend)
    for rule in config.include:
        for name in rule.vendors or ():
            yield f'"{name}" in the vendors of include "{rule.name}"', name


def _unused_arch_tables(workspace: Workspace, in_use: Sequence[Cell]) -> Iterator[str]:
    """Name a spare table only where an architecture has none: --archs may select it otherwise."""
    packages = workspace.config.package.values()
    if not any(layer.arch for table in packages for layer in (table, *table.backend.values())):
        return
    without_gpus = replace(workspace, find_native=lambda vendor: ())
    cells = [cell for name in workspace.config.backend for cell in without_gpus.cells(name)]
    cells += in_use
    held = arch_names([arch for cell in cells for arch in cell.archs])
    warnings = {}
    for cell in cells:
        for name, tables in _arch_tables(workspace, cell).items():
            bare = [str(arch) for arch in cell.archs if not arch_names([arch]) & tables]
            for spare in sorted(tables - held) if bare else ():
                warnings[name, spare] = (
                    f"package.{name} has an arch table for {spare}, which no backend builds, "
                    f"and none for {bare[0]} of {cell.backend.name}: rename it, or add one"
                )
    yield from warnings.values()


def _arch_tables(workspace: Workspace, cell: Cell) -> dict[str, set[str]]:
    """Map each package to the architectures of the cell's vendor that it has tables for."""
    return {
        package.name: {
            str(arch) for arch, _ in package.arch_options if arch.vendor == cell.backend.vendor
        }
        for package in workspace.packages(cell.backend)
    }
