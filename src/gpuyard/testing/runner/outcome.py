"""The end of a test run, from `gpuyard test` or from a bundle. Standard library only."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuyard.testing.runner.results import Outcome, count, objection

_SHOWN_FAILURES = 10
_SHOWN_LINES = 40


def gpu_is_required(flag: bool) -> bool:
    return flag or os.environ.get("CI", "").strip().lower() in ("true", "1", "yes")


def conclude(
    outcome: Outcome, junit: Path | None, *, as_json: bool, require_gpu: bool, allow_skip: bool
) -> None:
    """Show the outcome, and raise unless it is green."""
    sys.stderr.write("".join(_failures(outcome)))
    lines = [*_summary(outcome), *([f"JUnit: {junit}"] if junit else []), _total(outcome)]
    text = "\n".join(lines).encode(errors="replace").decode()  # a test may be named in raw bytes
    print(text, file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        print(json.dumps(_document(outcome, junit), indent=2))
    if error := objection(outcome, require_gpu=require_gpu, allow_skip=allow_skip):
        raise error


def _failures(outcome: Outcome) -> Iterator[str]:
    failed = [result for result in outcome.results if result.status == "failed"]
    for result in failed[:_SHOWN_FAILURES]:
        yield f"\n--- {result.suite}: {result.name}: {result.reason}\n"
        yield from (f"{line}\n" for line in result.output.splitlines()[-_SHOWN_LINES:])
    if failed[_SHOWN_FAILURES:]:
        yield f"\n--- {len(failed) - _SHOWN_FAILURES} more failures; JUnit has their output\n"


def _summary(outcome: Outcome) -> Iterator[str]:
    yield from (f"device: {device}" for device in outcome.devices)
    if outcome.sanitizer:
        yield f"sanitizer: {outcome.sanitizer}"
    yield from (f"loaded: {file}" for files in outcome.loaded.values() for file in files)
    names = list(dict.fromkeys(result.suite for result in outcome.results))
    for name in names:
        counts = count([result for result in outcome.results if result.suite == name])
        columns = "".join(f"{number:6} {status}" for status, number in counts.items())
        yield f"{name:{max(map(len, names))}}{columns}"
    reasons = Counter(result.reason for result in outcome.results if result.status == "skipped")
    yield from (f"skipped {number}: {reason}" for reason, number in reasons.most_common())


def _total(outcome: Outcome) -> str:
    counts = ", ".join(f"{number} {status}" for status, number in count(outcome.results).items())
    on_gpu = f"; {_ran_on_gpu(outcome)} ran on a GPU" if outcome.devices or outcome.no_gpu else ""
    return f"{outcome.cell}: {counts} in {outcome.seconds:.1f} s{on_gpu}"


def _ran_on_gpu(outcome: Outcome) -> int:
    return sum(result.gpu and result.status != "skipped" for result in outcome.results)


def _document(outcome: Outcome, junit: Path | None) -> dict[str, object]:
    return {
        **{str(status): number for status, number in count(outcome.results).items()},
        "ran_on_gpu": _ran_on_gpu(outcome),
        "devices": [
            {"name": device.name, "arch": str(device.arch), "driver": device.driver}
            for device in outcome.devices
        ],
        "loaded": outcome.loaded,
        "junit": junit and str(junit.absolute()),
    }
