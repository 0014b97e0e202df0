"""Build cells: fetch, configure, compile, install and audit."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuyard.builder import runtimes
from gpuyard.builder import third_party as provide
from gpuyard.builder.auditing import compare_archs, partial_files, read_archs, require_all_archs
from gpuyard.builder.folders import locked, process_mark
from gpuyard.builder.package import PackageBuild
from gpuyard.builder.portability import check_portable
from gpuyard.builder.prefix import Prefix, check_overlaps
from gpuyard.builder.record import update_record
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import UP_TO_DATE, BuiltCell, ThirdParty
from gpuyard.builder.selection import Selection, select
from gpuyard.builder.state import (
    FILE_NAME,
    PackageState,
    SignatureCache,
    ThirdPartyState,
    read_state,
)
from gpuyard.builder.targets import TargetSearch, require_targets
from gpuyard.cache.compiler_cache import CompilerCache
from gpuyard.editors.links import serve_editors
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import naming_a_full_disk
from gpuyard.execution.jobs import find_resources, job_limit
from gpuyard.execution.runner import Runner
from gpuyard.execution.scheduler import Failures, Step, run_steps
from gpuyard.execution.trace import write_trace
from gpuyard.files import remove
from gpuyard.model.workspace import Workspace
from gpuyard.noop import signatures
from gpuyard.store.folders import MANIFEST
from gpuyard.store.store import Store
from gpuyard.systems.cmake import commands
from gpuyard.toolchain.files import write_files
from gpuyard.toolchain.needs import backend_requests
from gpuyard.toolchain.prepare import prepare_toolchains

# A cell's name, and a package's name or _THIRD_PARTY.
_Key = tuple[str, str]
_THIRD_PARTY = "third-party libraries"


def build_cells(request: BuildRequest) -> list[BuiltCell]:
    """Build all cells at once, under one job limit."""
    with holding_built_cells(request) as results:
        return results


@contextmanager
def holding_built_cells(request: BuildRequest) -> Iterator[list[BuiltCell]]:
    """Build the cells, and let no other build change them until the block ends."""
    with ExitStack() as locks:
        yield _build_cells(request, locks)


def _build_cells(request: BuildRequest, locks: ExitStack) -> list[BuiltCell]:
    workspace, cells, store = request.workspace, request.cells, request.store
    selections = select(workspace, cells, request.packages, request.defines)
    for name in dict.fromkeys(name for it in selections.values() for name in it.wheels_only):
        store.reporter.note(f"{name} has no CMakeLists.txt: `gpuyard wheel` builds it")
    toolchains = prepare_toolchains(workspace, list(selections), store)
    limit = job_limit(find_resources(), workspace.config.build, request.jobs)
    with naming_a_full_disk(workspace.root / "build"), ExitStack() as stack:
        for folder in sorted(map(workspace.cell_folder, selections)):
            locks.enter_context(locked(folder, store.reporter))
        runner = stack.enter_context(closing(Runner(limit, store.reporter)))
        builds = []
        for toolchain in toolchains:
            folder = workspace.cell_folder(toolchain.cell)
            cache = CompilerCache(workspace, toolchain, folder, store, request.cache)
            stack.callback(cache.close)
            files = write_files(workspace, toolchain, store.home)
            context = CellContext(
                workspace, toolchain, files, store, cache, runner, request.cache, request.verbose
            )
            builds.append(_CellBuild(context, selections[toolchain.cell], request))
        failures = (_run_targets if request.targets else _run_all)(builds, runner, limit.jobs)
        if request.trace:
            write_trace(request.trace, runner.timings)
        for build in builds:  # also after a failure, which is when an editor is wanted
            build.serve_editors()
        _raise_failures(failures)
        if request.targets:
            require_targets(request.targets, [build.search for build in builds])
            return [build.result_of_targets() for build in builds]
        results = [build.result() for build in builds]
        for result in results:
            update_record(workspace, result, selections[result.cell].all_names)
    require_all_archs(artifact for result in results for artifact in result.artifacts)
    for result in results:
        check_portable(workspace, result, store.home)
    return results


def _run_all(builds: Sequence["_CellBuild"], runner: Runner, jobs: int) -> Failures[_Key]:
    # A package can take a file from another, or give one up, after the other's turn.
    for again in (False, True, True):
        failures = _run([build.steps(again) for build in builds], runner, jobs)
        if failures.errors or not runner.timings:
            break
    return failures


def _run_targets(builds: Sequence["_CellBuild"], runner: Runner, jobs: int) -> Failures[_Key]:
    failures = Failures[_Key]({}, [])
    while not failures.errors and any(steps := [build.next_target_steps() for build in builds]):
        failures = _run(steps, runner, jobs)
    return failures


def _run(cells: Sequence[dict[_Key, Step[_Key]]], runner: Runner, jobs: int) -> Failures[_Key]:
    steps = {key: step for steps in cells for key, step in steps.items()}
    # One more than the limit, so that a step is waiting whenever a slot comes free.
    return run_steps(steps, at_once=jobs + 1, stop=runner.stop)


def no_op_inputs(
    workspace: Workspace, results: Sequence[BuiltCell], store: Store
) -> tuple[dict[str, int], list[Path]] | None:
    """List the files that invalidate a no-op build, and the parts of the store that it uses.

    Return None if the next build has more to look at than the signatures of known files.
    """
    files = signatures([store.folders.format_file])
    in_use = []
    for result in results:
        requests = list(backend_requests(workspace, result.cell.backend).values())
        if (
            not all(built.state.settled for built in result.packages)
            or result.cell.backend.root
            or result.toolchain.notes
            or any(row.path for request in requests for row in request.sdk.rows)
        ):
            return None
        in_use += [result.toolchain_folder, *(path / MANIFEST for path in store.fetch(requests))]
        files |= signatures([*result.toolchain.compilers.values(), *result.folder.iterdir()])
        files |= signatures(parent for parent, _, _ in os.walk(result.prefix))
        for built in result.packages:
            files |= signatures([built.build_folder / FILE_NAME, *built.package.vendored])
    # The states' own signatures, since a source may have been saved after its package was built.
    watched = [built.state.files for result in results for built in result.packages]
    watched += [library.state.files for result in results for library in result.third_party]
    known = {pair for each in watched for pair in each.items()}
    return (files | dict(known), in_use) if len(dict(known)) == len(known) else None


class _CellBuild:
    def __init__(self, context: CellContext, selection: Selection, request: BuildRequest) -> None:
        self._context = context
        self._recipes = selection.recipes
        self._third_party: list[ThirdParty] = []
        self._signatures = SignatureCache()
        packages = context.folder / "packages"
        for folder in packages.glob("*/"):
            # A copied checkout's state, and CMake's files, name the original.
            place = read_state(folder, PackageState).place
            if folder.name not in selection.all_names or place != process_mark(folder):
                remove(folder)
        states = {name: read_state(packages / name, PackageState) for name in selection.all_names}
        self._conan = read_state(context.folder / provide.FOLDER, ThirdPartyState)
        if not self._conan.libraries:
            remove(context.folder / provide.FOLDER)
        installed = {
            provide.owner(name): each.installed for name, each in self._conan.libraries.items()
        }
        installed = dict(sorted(installed.items())) | {
            name: states[name].installed for name in states
        }
        self._runtimes = runtimes.Runtimes(context.toolchain, context.prefix, installed.values())
        self._prefix = Prefix(
            context.prefix, {runtimes.OWNER: self._runtimes.installed, **installed}
        )
        self._states = states
        self._needs: dict[str, set[str]] = {}
        for package in selection.packages:
            direct = {*package.needs, *([_THIRD_PARTY] if package.recipes else [])}
            self._needs[package.name] = direct.union(*(self._needs[n] for n in package.needs))
        self._packages = [
            PackageBuild(
                context,
                self._prefix,
                package,
                states[package.name],
                partial(self._needed_files, package.name),
            )
            for package in selection.packages
        ]
        self.search = TargetSearch(request.targets, self._packages, request.packages)
        self._needed_by_targets: set[str] = set()

    def _needed_files(self, name: str) -> set[str]:
        libraries = (
            list(self._conan.libraries.values()) if _THIRD_PARTY in self._needs[name] else []
        )
        packages = [self._states[need] for need in self._needs[name] - {_THIRD_PARTY}]
        return {file for state in [*libraries, *packages] for file in state.installed}

    def steps(self, again: bool) -> dict[_Key, Step[_Key]]:
        cell = self._context.cell.name
        steps: dict[_Key, Step[_Key]] = {(cell, _THIRD_PARTY): Step([], self._provide)}
        for build in self._packages:
            package = build.package
            needs = [*package.needs, *([_THIRD_PARTY] if package.recipes else [])]
            steps[cell, package.name] = Step(
                needs=[(cell, need) for need in needs],
                work=partial(self._build, build),
                is_done=partial(
                    build.agrees_with_prefix if again else build.is_up_to_date, self._signatures
                ),
            )
        return steps

    def next_target_steps(self) -> dict[_Key, Step[_Key]]:
        """Plan to try one more package for the targets, after all that it needs."""
        if not (build := self.search.next_package()):
            return {}
        name = build.package.name
        new = self._needs[name] - self._needed_by_targets
        self._needed_by_targets |= new
        steps = self.steps(again=False)
        key = (self._context.cell.name, name)
        steps[key] = Step(steps[key].needs, partial(self.search.try_package, build))
        return {
            key: replace(step, needs=[need for need in step.needs if need[1] in new])
            for key, step in steps.items()
            if key[1] in {name, *new}
        }

    def _provide(self) -> None:
        context = self._context
        provided = provide.provide_recipes(context, self._prefix, self._conan, self._recipes)
        if not self._third_party or any(each.status != UP_TO_DATE for each in provided):
            self._third_party = provided
        self._runtimes.add(self._prefix, self._conan.libraries.values())
        self._signatures.clear()

    def _build(self, build: PackageBuild) -> None:
        build.run()
        self._runtimes.add(self._prefix, [build.state])
        self._signatures.clear()  # it may have installed what others read

    def serve_editors(self) -> None:
        serve_editors(self._context.folder, self._context.files, commands.VENDORED_FIRST)

    def result(self) -> BuiltCell:
        context, cell = self._context, self._context.cell
        everyone = [*self._conan.libraries.values(), *self._states.values()]
        self._runtimes.settle(self._prefix, everyone)
        artifacts = []
        for library in self._third_party:
            artifacts += compare_archs(cell, library.name, library.state.binaries)
        for package, state in ((build.package, build.state) for build in self._packages):
            exempt = partial_files(package.partial, context.prefix, context.package_folder(package))
            artifacts += compare_archs(cell, package.name, state.binaries, exempt)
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
            warnings=(*check_overlaps(self._prefix.owners()), *self._undeclared_needs()),
        )

    def result_of_targets(self) -> BuiltCell:
        """List the targets' own files. The audit's demands are for what is installed."""
        whole, built = self.result(), self.search.built
        artifacts = [
            artifact
            for name, targets in built.items()
            for files in targets.values()
            for artifact in compare_archs(
                whole.cell, name, read_archs(map(Path.resolve, files), lambda _: False)
            )
        ]
        used = {*built, *self._needed_by_targets}
        return replace(
            whole,
            packages=tuple(each for each in whole.packages if each.package.name in used),
            artifacts=tuple(artifacts),
            warnings=(),
            targets={name: tuple(targets) for name, targets in built.items()},
        )

    def _undeclared_needs(self) -> Iterator[str]:
        """Warn of a package that reads another's files by luck: a clean build may lack them."""
        prefix, owners = f"{self._prefix.folder}/", self._prefix.owners()
        for name in self._needs:
            read = [path for path in self._states[name].files if path.startswith(prefix)]
            names = {os.path.normpath(path).removeprefix(prefix) for path in read}
            names = names & owners.keys() - self._needed_files(name)
            others = {owners[each][-1]: each for each in sorted(names) if name not in owners[each]}
            others.pop(runtimes.OWNER, None)
            for other, file in others.items():
                library = other.removeprefix(provide.owner(""))
                yield f'{name} uses {file}, which {other} installs: add "{library}" to its `needs`'


def _raise_failures(failures: Failures[_Key]) -> None:
    errors = list({error.message: error for error in failures.errors.values()}.values())
    if not errors:
        return
    lines = [error.message for error in errors]
    if failures.not_run:
        names = ", ".join(dict.fromkeys(name for _, name in failures.not_run))
        lines.append(f"not built, since what they need failed: {names}")
    kind = type(errors[0]) if len(errors) == 1 else BuildError
    raise kind("\n".join(lines), "; ".join(dict.fromkeys(error.hint for error in errors)))
