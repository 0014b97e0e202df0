"""Build cells: fetch, configure, compile, install and audit."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuyard.builder.context import CellContext
from gpuyard.builder.editors import serve_editors
from gpuyard.builder.limits import find_resources, job_limit
from gpuyard.builder.package import PackageBuild
from gpuyard.builder.process import Runner
from gpuyard.builder.proof import judge, require_all_archs, third_party_artifacts
from gpuyard.builder.record import update_record
from gpuyard.builder.results import BuiltCell, ThirdParty
from gpuyard.builder.scheduler import Outcome, Step, run_steps
from gpuyard.builder.selection import Selection, select
from gpuyard.builder.stamp import Signatures
from gpuyard.cache.compiler_cache import open_cache
from gpuyard.errors import BuildError
from gpuyard.events import Reporter
from gpuyard.files import file_lock
from gpuyard.model.cells import Cell
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.prepare import prepare_toolchains

# A cell's name, and a package's name or _THIRD_PARTY.
_Key = tuple[str, str]
_THIRD_PARTY = "third-party libraries"


@dataclass(frozen=True)
class BuildOptions:
    packages: Sequence[str] = ()  # packages or recipes; empty: all
    cache: bool = True
    jobs: int | None = None
    trace: Path | None = None
    verbose: bool = False


def build_cells(
    workspace: Workspace, cells: Sequence[Cell], store: Store, options: BuildOptions | None = None
) -> list[BuiltCell]:
    """Build all cells at once, under one job limit."""
    options = options or BuildOptions()
    selections = select(workspace, cells, options.packages)
    toolchains = prepare_toolchains(workspace, list(selections), store)
    limit = job_limit(find_resources(), workspace.config.build, options.jobs)
    with ExitStack() as stack:
        for folder in sorted(map(workspace.cell_folder, selections)):
            stack.enter_context(_locked(folder, store.reporter))
        runner = stack.enter_context(closing(Runner(limit, store.reporter)))
        builds = []
        for toolchain in toolchains:
            folder = workspace.cell_folder(toolchain.cell)
            cache = open_cache(workspace, toolchain, folder, store, options.cache)
            stack.callback(cache.close)
            files = write_files(workspace, toolchain, store.home)
            context = CellContext(
                workspace, toolchain, files, store, cache, runner, options.cache, options.verbose
            )
            builds.append(_CellBuild(context, selections[toolchain.cell]))
        steps = {key: step for build in builds for key, step in build.steps().items()}
        # One more than the limit, so that a step is waiting whenever a slot comes free.
        outcome = run_steps(steps, at_once=limit.jobs + 1, stop=runner.stop)
        if options.trace:
            from gpuyard.builder.trace import write_trace

            write_trace(options.trace, runner.spans)
        for build in builds:  # also after a failure, which is when an editor is wanted
            build.serve_editors()
        _raise_failures(outcome)
        results = [build.result() for build in builds]
        for result in results:
            update_record(result, selections[result.cell].all_names)
    require_all_archs(artifact for result in results for artifact in result.artifacts)
    return results


class _CellBuild:
    def __init__(self, context: CellContext, selection: Selection) -> None:
        self._context = context
        self._recipes = selection.recipes
        self._packages = [PackageBuild(context, package) for package in selection.packages]
        self._third_party: list[ThirdParty] = []
        self._signatures = Signatures()
        context.prefix.mkdir(exist_ok=True)
        for folder in (context.folder / "packages").glob("*/"):
            if folder.name not in selection.all_names:
                from gpuyard.builder.install import remove_package

                remove_package(folder, context.prefix)

    def steps(self) -> dict[_Key, Step[_Key]]:
        cell = self._context.cell.name
        steps: dict[_Key, Step[_Key]] = {}
        # Also once after the last recipe is dropped, to take its files out of the prefix.
        if self._recipes or (self._context.folder / "third_party").exists():
            steps[cell, _THIRD_PARTY] = Step([], self._provide)
        for build in self._packages:
            package = build.package
            needs = [*package.needs, *([_THIRD_PARTY] if package.recipes else [])]
            steps[cell, package.name] = Step(
                needs=[(cell, need) for need in needs],
                work=partial(self._build, build),
                is_done=partial(build.is_up_to_date, self._signatures),
            )
        return steps

    def _provide(self) -> None:
        from gpuyard.builder.conan.provide import provide_recipes

        with self._context.runner.step():
            self._third_party = provide_recipes(self._context, self._recipes)
        self._signatures.clear()

    def _build(self, build: PackageBuild) -> None:
        with self._context.runner.step():
            build.run()
        self._signatures.clear()  # it may have installed what others read

    def serve_editors(self) -> None:
        context = self._context
        serve_editors(context.folder, context.files.toolchain_file, changed=context.ran_commands)

    def result(self) -> BuiltCell:
        context, cell = self._context, self._context.cell
        artifacts = [
            artifact
            for package in self._third_party
            for artifact in third_party_artifacts(cell, package, context.folder)
        ]
        artifacts += [
            judge(cell, build.package.name, Path(path), archs, required)
            for build in self._packages
            for path, archs, required in (build.stamp.binaries if build.stamp else [])
        ]
        return BuiltCell(
            cell=cell,
            toolchain=context.toolchain,
            toolchain_folder=context.files.folder,
            folder=context.folder,
            prefix=context.prefix,
            packages=tuple(build.result() for build in self._packages),
            third_party=tuple(self._third_party),
            artifacts=tuple(artifacts),
            cache=context.cache.stats() if context.ran_commands else None,
        )


@contextmanager
def _locked(folder: Path, reporter: Reporter) -> Iterator[None]:
    ignore = folder / ".gitignore"
    if not ignore.exists():
        folder.mkdir(parents=True, exist_ok=True)
        ignore.write_text("*\n")
    waiting = partial(reporter.note, f"waiting for another build in {folder}")
    with file_lock(folder / ".lock", waiting):
        yield


def _raise_failures(outcome: Outcome[_Key]) -> None:
    errors = list({error.message: error for error in outcome.failed.values()}.values())
    if not errors:
        return
    lines = [error.message for error in errors]
    if outcome.not_run:
        names = ", ".join(dict.fromkeys(name for _, name in outcome.not_run))
        lines.append(f"not built, since what they need failed: {names}")
    kind = type(errors[0]) if len(errors) == 1 else BuildError
    raise kind("\n".join(lines), "; ".join(dict.fromkeys(error.hint for error in errors)))
