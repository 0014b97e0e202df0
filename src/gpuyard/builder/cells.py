"""Build cells: configure, compile, install and audit, all under one job limit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from gpuyard.builder.auditing import require_all_archs
from gpuyard.builder.cell_build import CellBuild, Key, watcher_for
from gpuyard.builder.opening import open_cells
from gpuyard.builder.own_torch import provide_torch
from gpuyard.builder.portability import check_portable
from gpuyard.builder.record import update_record
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import BuiltCell
from gpuyard.builder.selection import select
from gpuyard.builder.targets import require_targets
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.execution.runner import Runner
from gpuyard.execution.scheduler import Step, run_steps
from gpuyard.execution.stub_calls import with_real_libraries
from gpuyard.execution.trace import write_trace


def build_cells(request: BuildRequest) -> list[BuiltCell]:
    with holding_built_cells(request) as results:
        return results


@contextmanager
def holding_built_cells(request: BuildRequest) -> Iterator[list[BuiltCell]]:
    """Build the cells, and let no other build change them until the block ends."""
    with open_cells(replace(request, cells=list(select(request)))) as contexts:
        yield build_open_cells(request, contexts)


def build_open_cells(request: BuildRequest, contexts: Sequence[CellContext]) -> list[BuiltCell]:
    """Build, audit and report the warnings."""
    workspace, store = request.workspace, request.store
    selections = select(replace(request, cells=[context.cell for context in contexts]))
    for context in contexts:
        provide_torch(context)
    runner = contexts[0].runner
    with closing(watcher_for(workspace, selections.values())) as watcher:
        builds = [CellBuild(it, selections[it.cell], request, watcher) for it in contexts]
        try:
            if request.targets:
                while any(steps := [build.next_target_steps() for build in builds]):
                    run_cell_steps(steps, runner)
                require_targets(request.targets, [build.search for build in builds])
            else:
                run_cell_steps([build.steps() for build in builds], runner)
        finally:
            if request.trace:
                write_trace(request.trace, runner.timings)
            for build in builds:  # also after a failure, which is when an editor is wanted
                build.serve_editors()
    if request.targets:
        return [build.result_of_targets() for build in builds]
    results = [build.result() for build in builds]
    for result in results:
        update_record(workspace, result, selections[result.cell].all_names)
    require_all_archs(artifact for result in results for artifact in result.artifacts)
    for result in results:
        check_portable(result)
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        store.reporter.warn(warning)
    return results


def run_cell_steps(cells: Sequence[Mapping[Key, Step[Key]]], runner: Runner) -> None:
    """Run the steps of all cells, and raise one error that shows each failure with its hint."""
    steps = {
        key: replace(step, work=partial(with_real_libraries, step.work))
        for steps in cells
        for key, step in steps.items()
    }
    # One more than the limit, so that a step is waiting whenever a slot comes free.
    failures = run_steps(steps, at_once=runner.jobs + 1, stop=runner.stop)
    if not failures.errors:
        return
    *others, last = {error.message: error for error in failures.errors.values()}.values()
    message = "".join(f"{each.message}\n  hint: {each.hint}\nerror: " for each in others)
    message += last.message
    if failures.not_run:
        names = ", ".join(dict.fromkeys(name for _, name in failures.not_run))
        message += f"\nnot built, since what they need failed: {names}"
    raise (BuildError if others else type(last))(message, last.hint)
