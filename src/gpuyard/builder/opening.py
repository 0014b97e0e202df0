"""Open cells: the one way in for every command that runs something in them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gpuyard.builder.folders import locked, remove_contents
from gpuyard.builder.request import BuildRequest
from gpuyard.cache.compiler_cache import CompilerCache
from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import naming_a_full_disk
from gpuyard.execution.jobs import find_resources, job_limit
from gpuyard.execution.runner import Runner
from gpuyard.execution.sandbox import Sandbox
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.prepare import prepare_toolchains


@contextmanager
def open_cells(request: BuildRequest) -> Iterator[list[CellContext]]:
    """Fetch the cells' toolchains, lock their directories, and give them one job limit."""
    workspace, store = request.workspace, request.store
    toolchains = prepare_toolchains(workspace, request.cells, store)
    limit = job_limit(find_resources(), workspace.config.build, request.jobs)
    with naming_a_full_disk(workspace.root / "build"), ExitStack() as stack:
        for folder in sorted(map(workspace.cell_folder, request.cells)):
            stack.enter_context(locked(folder, store.reporter))
        runner = stack.enter_context(closing(Runner(limit, store.reporter)))
        contexts, is_sandboxed = [], workspace.config.build.sandbox
        for toolchain in toolchains:
            folder = workspace.cell_folder(toolchain.cell)
            if toolchain.cell.relocatable or workspace.shard:  # what ships is always a clean build
                remove_contents(folder)
            cache = CompilerCache(workspace, toolchain, folder, store, request.cache)
            stack.callback(cache.close)
            files = write_files(workspace, toolchain, store.home)
            contexts.append(
                CellContext(
                    workspace,
                    toolchain,
                    files,
                    store,
                    cache,
                    runner,
                    request.cache,
                    request.verbose,
                    sandbox=Sandbox(workspace, toolchain, store) if is_sandboxed else None,
                )
            )
        yield contexts
