"""Count and show the results of a run, and decide whether it passed."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from gpuyard.errors import GpuyardError, RunError
from gpuyard.testing.runner.devices import Device
from gpuyard.testing.runner.instrumented import find_report

Status = Literal["passed", "failed", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "skipped")
_SHOWN_FAILURES = 10
_SHOWN_LINES = 40
# A terminal's control sequences: colours and cursor moves, titles and links, character sets.
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\)|[ -/]*[0-~])")


@dataclass(frozen=True)
class CaseResult:
    suite: str
    name: str
    status: Status
    gpu: bool = False  # the test needs one
    reason: str = ""
    output: str = ""
    seconds: float = 0.0
    device: Device | None = None


def without_colours(result: CaseResult) -> CaseResult:
    reason, output = (_ESCAPES.sub("", text) for text in (result.reason, result.output))
    return replace(result, reason=reason, output=output)


def count(results: Sequence[CaseResult]) -> dict[Status, int]:
    return {status: sum(result.status == status for result in results) for status in STATUSES}


@dataclass(frozen=True)
class Coverage:
    report: str  # the HTML page
    covered: int
    lines: int


@dataclass(frozen=True)
class RunResult:
    cell: str
    results: Sequence[CaseResult]
    devices: Sequence[Device]
    no_gpu: str  # why a GPU build found no device
    loaded: Mapping[str, Sequence[str]]  # by a vendor library's name, the files that were loaded
    sanitizer: str
    seconds: float
    parts: Sequence["RunResult"] = ()  # the runs that were combined
    coverage: Sequence[Coverage] = ()  # one for each cell that measures it


def combine(outcomes: Mapping[str, RunResult]) -> RunResult:
    """Join runs on one machine. Each key goes into the names of that run's suites."""
    runs = list(outcomes.values())
    if len(runs) == 1:
        return runs[0]
    return RunResult(
        cell=", ".join(run.cell for run in runs),
        results=[
            replace(result, suite=f"{result.suite} ({label})")
            for label, run in outcomes.items()
            for result in run.results
        ],
        devices=list({(str(d), str(d.selection)): d for run in runs for d in run.devices}.values()),
        no_gpu="; ".join(dict.fromkeys(run.no_gpu for run in runs if run.no_gpu)),
        loaded={
            name: sorted({file for other in runs for file in other.loaded.get(name, ())})
            for run in runs
            for name in run.loaded
        },
        sanitizer=", ".join(dict.fromkeys(run.sanitizer for run in runs if run.sanitizer)),
        parts=runs,
        coverage=[each for run in runs for each in run.coverage],
        seconds=sum(run.seconds for run in runs),
    )


def _check(outcome: RunResult, name_filter: str, *, require_gpu: bool, allow_skip: bool) -> None:
    """Raise if a test failed, or if the run did not test what it was meant to."""
    results = outcome.results
    if failed := count(results)["failed"]:
        raise GpuyardError(f"{failed} of {len(results)} tests failed", "their output is above")
    if name_filter and not results:
        raise RunError(f'no test matches "{name_filter}"', "--verbose shows the tests' names")
    for run in () if allow_skip else outcome.parts or [outcome]:
        if require_gpu and run.no_gpu:
            raise RunError(
                f"a GPU is required, and there is {run.no_gpu}",
                "run this on a GPU machine, or accept the skips with --allow-skip",
            )
        if require_gpu and {result.status for result in run.results if result.gpu} == {"skipped"}:
            raise RunError("every GPU test was skipped", "see why above, or pass --allow-skip")
        if not run.results and not name_filter:
            raise RunError(
                f"{run.cell} has no tests",
                "add CTest or pytest tests to a package, or pass --allow-skip",
            )


def _gpu_is_required(flag: bool) -> bool:
    return flag or os.environ.get("CI", "").strip().lower() in ("true", "1", "yes")


def conclude(
    outcome: RunResult,
    junit: Path | None,
    name_filter: str,
    *,
    as_json: bool,
    require_gpu: bool,
    allow_skip: bool,
) -> None:
    """Show the results, and raise unless the run passed."""
    sys.stderr.write("".join(_failures(outcome)))
    lines = [*_summary(outcome), *([f"JUnit: {junit}"] if junit else []), _total(outcome)]
    text = "\n".join(lines).encode(errors="replace").decode()  # a test may be named in raw bytes
    print(text, file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        print(json.dumps(_document(outcome, junit), indent=2))
    _check(outcome, name_filter, require_gpu=_gpu_is_required(require_gpu), allow_skip=allow_skip)


def _failures(outcome: RunResult) -> Iterator[str]:
    failed = [result for result in outcome.results if result.status == "failed"]
    for result in failed[:_SHOWN_FAILURES]:
        yield f"\n--- {result.suite}: {result.name}: {result.reason}\n"
        report = find_report(result.output)
        lines = report[1].splitlines() if report else result.output.splitlines()[-_SHOWN_LINES:]
        yield from (f"{line}\n" for line in lines)
    if failed[_SHOWN_FAILURES:]:
        yield f"\n--- {len(failed) - _SHOWN_FAILURES} more failures; JUnit has their output\n"


def _summary(outcome: RunResult) -> Iterator[str]:
    yield from (f"device: {device}" for device in outcome.devices)
    if outcome.sanitizer:
        yield f"sanitizer: {outcome.sanitizer}"
    yield from (f"loaded: {file}" for files in outcome.loaded.values() for file in files)
    for each in outcome.coverage:
        yield f"coverage: {each.covered} of {each.lines} lines ran: {each.report}"
    names = list(dict.fromkeys(result.suite for result in outcome.results))
    for name in names:
        counts = count([result for result in outcome.results if result.suite == name])
        columns = "".join(f"{number:6} {status}" for status, number in counts.items())
        yield f"{name:{max(map(len, names))}}{columns}"
    reasons = Counter(result.reason for result in outcome.results if result.status == "skipped")
    yield from (f"skipped {number}: {reason}" for reason, number in reasons.most_common())


def _total(outcome: RunResult) -> str:
    counts = ", ".join(f"{number} {status}" for status, number in count(outcome.results).items())
    on_gpu = f"; {_ran_on_gpu(outcome)} ran on a GPU" if outcome.devices or outcome.no_gpu else ""
    return f"{outcome.cell}: {counts} in {outcome.seconds:.1f} s{on_gpu}"


def _ran_on_gpu(outcome: RunResult) -> int:
    return sum(result.gpu and result.status != "skipped" for result in outcome.results)


def _document(outcome: RunResult, junit: Path | None) -> dict[str, object]:
    return {
        **{str(status): number for status, number in count(outcome.results).items()},
        "ran_on_gpu": _ran_on_gpu(outcome),
        "devices": [
            {"name": device.name, "arch": str(device.arch), "driver": device.driver}
            for device in outcome.devices
        ],
        "loaded": outcome.loaded,
        "coverage": [asdict(each) for each in outcome.coverage],
        "junit": junit and str(junit.absolute()),
    }
