"""Open a cell for commands other than its packages' builds, such as a wheel's back end."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gpuyard.builder.cells import holding_built_cells
from gpuyard.builder.folders import locked
from gpuyard.builder.request import BuildRequest
from gpuyard.cache.compiler_cache import CompilerCache
from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import naming_a_full_disk
from gpuyard.execution.jobs import find_resources, job_limit
from gpuyard.execution.runner import Runner
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.prepare import prepare_toolchains


@contextmanager
def working_in_cell(request: BuildRequest) -> Iterator[CellContext]:
    """Build the packages and recipes that `request` names, if any, and keep the cell locked."""
    workspace, (cell,), store = request.workspace, request.cells, request.store
    folder = workspace.cell_folder(cell)
    with naming_a_full_disk(folder.parent), ExitStack() as stack:
        if request.packages:
            (built,) = stack.enter_context(holding_built_cells(request))
            toolchain = built.toolchain
        else:
            (toolchain,) = prepare_toolchains(workspace, [cell], store)
            stack.enter_context(locked(folder, store.reporter))
        limit = job_limit(find_resources(), workspace.config.build, request.jobs)
        runner = stack.enter_context(closing(Runner(limit, store.reporter)))
        cache = CompilerCache(workspace, toolchain, folder, store, request.cache)
        stack.callback(cache.close)
        files = write_files(workspace, toolchain, store.home)
        yield CellContext(workspace, toolchain, files, store, cache, runner, request.cache)
        if stats := cache.stats():
            store.reporter.note(f"cache: {stats}")
