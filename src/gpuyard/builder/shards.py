"""Compile one share of a build into the cache.

Every shard configures every package, in a directory of its own that is removed afterwards. The
launcher compiles what falls to this shard, and writes stand-ins for all other objects and for
what is linked. Those are installed, which gives the next package its headers and CMake files.
"""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuyard.builder.cells import build_cells
from gpuyard.builder.configure import configure
from gpuyard.builder.folders import locked, remove_contents
from gpuyard.builder.prefix import Prefix
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.selection import Selection, select
from gpuyard.builder.state import PackageState, ThirdPartyState
from gpuyard.builder.third_party import provide_recipes
from gpuyard.cache.compiler_cache import WHOLE_BUILD, CacheStats, CompilerCache
from gpuyard.cache.tools import require_ccache
from gpuyard.conan.client import shard_home
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import naming_a_full_disk
from gpuyard.execution.jobs import find_resources, job_limit
from gpuyard.execution.runner import Runner
from gpuyard.execution.scheduler import Step, run_steps
from gpuyard.files import remove
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package
from gpuyard.model.shards import Shard
from gpuyard.systems.cmake import commands, file_api, ninja
from gpuyard.systems.cmake.sub_builds import sub_build_environment
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.prepare import prepare_toolchains
from gpuyard.toolchain.programs import ninja_program

_Key = tuple[Cell, str]  # with a package's name, or _RECIPES
_RECIPES = ""


def build_shard(request: BuildRequest, shard: Shard) -> dict[Cell, CacheStats | None]:
    workspace, store = request.workspace, request.store
    require_ccache(workspace, store)
    try:
        return _compile_share(replace(request, workspace=replace(workspace, shard=shard)))
    except BuildError as error:
        # Such as a package that runs another's program. A real error comes again, in its own words.
        cause = error.message.partition("\n")[0]
        store.reporter.warn(f"shard {shard} builds everything, since its share failed: {cause}")
    return {built.cell: built.cache for built in build_cells(request)}


def _compile_share(request: BuildRequest) -> dict[Cell, CacheStats | None]:
    workspace, cells, store = request.workspace, request.cells, request.store
    selections = select(workspace, cells, request.packages, request.defines)
    toolchains = prepare_toolchains(workspace, list(selections), store)
    limit = job_limit(find_resources(), workspace.config.build, request.jobs)
    steps: dict[_Key, Step[_Key]] = {}
    caches = {}
    with naming_a_full_disk(workspace.root / "build"), ExitStack() as stack:
        for folder in sorted(map(workspace.cell_folder, selections)):
            stack.enter_context(locked(folder, store.reporter))
            remove_contents(folder)  # of a shard that was killed
            stack.callback(remove, folder)
        runner = stack.enter_context(closing(Runner(limit, store.reporter)))
        for toolchain in toolchains:
            cell = toolchain.cell
            cache = CompilerCache(workspace, toolchain, workspace.cell_folder(cell), store, True)
            caches[cell] = stack.enter_context(closing(cache))
            files = write_files(workspace, toolchain, store.home)
            context = CellContext(
                workspace, toolchain, files, store, cache, runner, verbose=request.verbose
            )
            stack.callback(remove, shard_home(context))
            stack.callback(remove, Path(f"{shard_home(context)}.lock"))
            steps |= _steps(context, selections[cell])
        for error in run_steps(steps, at_once=limit.jobs + 1, stop=runner.stop).errors.values():
            raise error
        return {cell: cache.stats() for cell, cache in caches.items()}


def _steps(context: CellContext, selection: Selection) -> dict[_Key, Step[_Key]]:
    def provide() -> None:
        provide_recipes(context, Prefix(context.prefix, {}), ThirdPartyState(), selection.recipes)

    cell, needed = context.cell, {need for each in selection.packages for need in each.needs}
    steps = {(cell, _RECIPES): Step[_Key]([], provide)}
    for package in selection.packages:
        needs = [*package.needs, *([_RECIPES] if package.recipes else [])]
        work = partial(_compile_package, context, package, install=package.name in needed)
        steps[cell, package.name] = Step([(cell, need) for need in needs], work)
    return steps


def _compile_package(context: CellContext, package: Package, *, install: bool) -> None:
    folder, name = context.package_folder(package), package.name
    context.reporter.note(f"{context.cell.backend.label}: compiling a share of {name}")
    folder.mkdir(parents=True)
    configure(context, package, commands.cache_variables(context, package), PackageState())
    for path in file_api.read_code_model(folder).artifacts:
        if not path.resolve().is_relative_to(context.folder.resolve()):
            raise BuildError(f"{name} writes {path}, where no stand-in may lie")
    run = partial(context.run, f"compiling {name}", log=context.log(name))
    env = sub_build_environment(context, package)
    if first := ninja.prerequisites_of_objects(folder):  # a code generator must be a real one
        run([ninja_program(), "-C", folder, "--", *first], env=env | WHOLE_BUILD)
    run([ninja_program(), "-C", folder], env=env)
    if install:
        # What has an absolute destination stays in the staging directory.
        staging = folder / "gpuyard-staging"
        (staged := Path(f"{staging}{context.prefix}")).parent.mkdir(parents=True)
        context.prefix.mkdir(exist_ok=True)
        staged.symlink_to(context.prefix)
        run(commands.install(folder, context.prefix), env={"DESTDIR": str(staging)})
