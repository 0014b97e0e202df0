"""What came of a run, and whether it may count as green."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuyard.errors import GpuyardError, RunError
from gpuyard.testing.runner.drivers import Device

Status = Literal["passed", "failed", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "skipped")


@dataclass(frozen=True)
class Result:
    suite: str
    name: str
    status: Status
    gpu: bool = False  # the test needs one
    reason: str = ""
    output: str = ""
    seconds: float = 0.0
    device: Device | None = None


def count(results: Sequence[Result]) -> dict[Status, int]:
    return {status: sum(result.status == status for result in results) for status in STATUSES}


@dataclass(frozen=True)
class Outcome:
    cell: str
    results: Sequence[Result]
    devices: Sequence[Device]
    no_gpu: str  # why a GPU build found no device
    loaded: Mapping[str, Sequence[str]]  # by a vendor library's name, the files that were loaded
    sanitizer: str
    seconds: float


def combined(outcomes: Mapping[str, Outcome]) -> Outcome:
    """Several runs on one machine as one. Each key goes into the names of that run's suites."""
    runs = list(outcomes.values())
    if len(runs) == 1:
        return runs[0]
    return replace(
        runs[0],
        cell=", ".join(run.cell for run in runs),
        results=[
            replace(result, suite=f"{result.suite} ({label})")
            for label, run in outcomes.items()
            for result in run.results
        ],
        loaded={name: files for run in runs for name, files in run.loaded.items()},
        seconds=sum(run.seconds for run in runs),
    )


def objection(outcome: Outcome, *, require_gpu: bool, allow_skip: bool) -> GpuyardError | None:
    """Why the run is red: a test failed, or it did not test what it was meant to."""
    results = outcome.results
    if failed := count(results)["failed"]:
        return GpuyardError(f"{failed} of {len(results)} tests failed", "their output is above")
    if allow_skip:
        return None
    gpu_statuses = {result.status for result in results if result.gpu}
    if require_gpu and outcome.no_gpu:
        return RunError(
            f"a GPU is required, and there is {outcome.no_gpu}",
            "run this on a GPU machine, or accept the skips with --allow-skip",
        )
    if require_gpu and gpu_statuses == {"skipped"}:
        return RunError("every GPU test was skipped", "see why above, or pass --allow-skip")
    if not results:
        return RunError(
            f"{outcome.cell} has no tests",
            "add CTest tests or tests/test_*.py to a package, or pass --allow-skip",
        )
    return None
