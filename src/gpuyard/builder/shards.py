"""Compile one share of a build into the cache.

A shard configures every package in a directory of its own, which it removes. A compile that is
another shard's fails, and the build system keeps going. What others need is then built for real.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path

from gpuyard.builder.cell_build import THIRD_PARTY, CellBuild, Key, watcher_for
from gpuyard.builder.cells import run_cell_steps
from gpuyard.builder.opening import open_cells
from gpuyard.builder.own_torch import provide_torch
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.selection import Selection, build_system, select
from gpuyard.cache.compiler_cache import CacheStats
from gpuyard.cache.launcher.build import LEFT_TO_OTHERS
from gpuyard.cache.tools import require_ccache
from gpuyard.conan.client import get_binaries, resolve_graph, shard_home
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.execution.scheduler import Step
from gpuyard.files import remove
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package
from gpuyard.model.shards import Shard


def build_shard(request: BuildRequest, shard: Shard) -> dict[Cell, CacheStats | None]:
    require_ccache(request.workspace, request.store)
    selections = select(request)
    workspace = replace(request.workspace, shard=shard)
    request = replace(request, workspace=workspace, cells=list(selections))
    with open_cells(request) as contexts, ExitStack() as stack:
        watcher = stack.enter_context(closing(watcher_for(workspace, selections.values())))
        steps = []
        for context in contexts:
            for path in (context.folder, shard_home(context), Path(f"{shard_home(context)}.lock")):
                stack.callback(remove, path)
            provide_torch(context)
            selection = selections[context.cell]
            whole = CellBuild(context, selection, request, watcher).steps()
            steps.append(_shared_steps(context, selection, whole))
        run_cell_steps(steps, contexts[0].runner)
        return {context.cell: context.cache.stats() for context in contexts}


def _shared_steps(
    context: CellContext, selection: Selection, whole: Mapping[Key, Step[Key]]
) -> dict[Key, Step[Key]]:
    """Put the share before each step of a whole build, which runs only if another needs it."""
    shares = {THIRD_PARTY: partial(_share_recipes, context, selection)}
    shares |= {it.name: partial(_share_package, context, it) for it in selection.packages}
    needed = {need for step in whole.values() for need in step.needs}

    def work(key: Key) -> None:
        shares[key[1]]()
        if key in needed:
            whole[key].work()

    return {key: Step(step.needs, partial(work, key)) for key, step in whole.items()}


def _share_package(context: CellContext, package: Package) -> None:
    context.reporter.note(f"{context.cell.backend.label}: compiling a share of {package.name}")
    system = build_system(package)
    system(context, package).configure()
    sharing = system(replace(context, only_share=True), package)
    _compile_share(sharing.build, context.log(package.name))


def _share_recipes(context: CellContext, selection: Selection) -> None:
    """Take one recipe at a time, since Conan stops at the first that fails."""
    roots = [recipe.name for recipe in selection.recipes]
    if not roots or get_binaries(context, roots, "reuse"):
        return
    nodes = resolve_graph(context.workspace, context.cell.backend, roots, context.store).nodes
    own = {*context.workspace.recipe_folders, *roots}
    for name in TopologicalSorter({node.name: node.requires for node in nodes}).static_order():
        if name in own:
            share = partial(get_binaries, replace(context, only_share=True), [name], "install")
            _compile_share(share, context.log("conan-install"))
            if any(name in node.requires for node in nodes):
                get_binaries(context, [name], "install")


def _compile_share(build: Callable[[], object], log: Path) -> None:
    """Expect a failure if other shards have work. The plain build reports any other error."""
    try:
        build()
    except BuildError:
        if not (log.exists() and LEFT_TO_OTHERS in log.read_text(errors="replace")):
            raise
