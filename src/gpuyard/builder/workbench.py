"""Open a cell for commands other than its packages' builds, such as a wheel's back end."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gpuyard.builder.cells import BuildOptions, holding_built_cells
from gpuyard.builder.context import CellContext
from gpuyard.builder.folders import locked, naming_a_full_disk
from gpuyard.builder.jobs import find_resources, job_limit
from gpuyard.builder.runner import Runner
from gpuyard.cache.compiler_cache import CompilerCache
from gpuyard.model.cells import Cell
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.prepare import prepare_toolchains


@contextmanager
def working_in_cell(
    workspace: Workspace, cell: Cell, store: Store, options: BuildOptions
) -> Iterator[CellContext]:
    """Build the packages and recipes that `options` names, if any, and keep the cell locked."""
    folder = workspace.cell_folder(cell)
    with naming_a_full_disk(folder.parent), ExitStack() as stack:
        if options.packages:
            (built,) = stack.enter_context(holding_built_cells(workspace, [cell], store, options))
            toolchain = built.toolchain
        else:
            (toolchain,) = prepare_toolchains(workspace, [cell], store)
            stack.enter_context(locked(folder, store.reporter))
        limit = job_limit(find_resources(), workspace.config.build, options.jobs)
        runner = stack.enter_context(closing(Runner(limit, store.reporter)))
        cache = CompilerCache(workspace, toolchain, folder, store, options.cache)
        stack.callback(cache.close)
        files = write_files(workspace, toolchain, store.home)
        yield CellContext(workspace, toolchain, files, store, cache, runner, options.cache)
        if stats := cache.stats():
            store.reporter.note(f"cache: {stats}")
