"""Write a Chrome trace, for chrome://tracing or Perfetto."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

STEP = "step"
_STEPS, _COMMANDS = 1, 2


@dataclass(frozen=True)
class Timing:
    """A step or a command, with its times in seconds since the epoch."""

    name: str
    category: str
    start: float
    end: float


def write_trace(path: Path, timings: Iterable[Timing]) -> None:
    ordered = sorted(timings, key=lambda timing: timing.start)
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": group, "args": {"name": name}}
        for group, name in [(_STEPS, "steps"), (_COMMANDS, "compile and link")]
    ]
    lane_ends: dict[int, list[float]] = {_STEPS: [], _COMMANDS: []}
    for timing in ordered:
        group = _STEPS if timing.category == STEP else _COMMANDS
        ends = lane_ends[group]
        lane = next((lane for lane, end in enumerate(ends) if end <= timing.start), len(ends))
        ends[lane : lane + 1] = [timing.end]
        events.append(
            {
                "ph": "X",
                "name": timing.name,
                "cat": timing.category,
                "pid": group,
                "tid": lane,
                "ts": round((timing.start - ordered[0].start) * 1e6),
                "dur": round((timing.end - timing.start) * 1e6),
            }
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"traceEvents": events}))
