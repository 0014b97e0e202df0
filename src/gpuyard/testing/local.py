"""Run the tests of a backend's cells on this machine, as one run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.events import Reporter
from gpuyard.model.cells import Cell
from gpuyard.model.workspace import Workspace
from gpuyard.testing.planning import Planned
from gpuyard.testing.runner.junit import write_junit
from gpuyard.testing.runner.results import RunResult, combine
from gpuyard.testing.runner.run import RunOptions, run_plan
from gpuyard.toolchain.files import environment


def junit_file(workspace: Workspace, cells: Sequence[Cell]) -> Path:
    """Return where the results of these cells go by default."""
    folder = workspace.cell_folder(cells[0])
    return (
        folder.with_name(f"junit-{cells[0].backend.name}.xml")
        if cells[1:]
        else folder / "junit.xml"
    )


def run_cells(
    workspace: Workspace, plans: Sequence[Planned], options: RunOptions, reporter: Reporter
) -> RunResult:
    """Run each plan. Each cell also keeps its own JUnit file, which the report reads."""
    outcomes = {}
    for planned in plans:
        cell, env = planned.built.cell, environment(planned.built.toolchain)
        own = replace(options, junit=junit_file(workspace, [cell]), env=env)
        outcomes[cell.build_type] = run_plan(planned.plan, own, reporter)
    outcome = combine(outcomes)
    if options.junit:
        write_junit(outcome, options.junit)
    return outcome
