"""Write a Chrome trace, for chrome://tracing or Perfetto."""

import json
from collections.abc import Iterable
from pathlib import Path

from gpuyard.builder.process import Span

_STEPS, _COMMANDS = 1, 2


def write_trace(path: Path, spans: Iterable[Span]) -> None:
    ordered = sorted(spans, key=lambda span: span.start)
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": group, "args": {"name": name}}
        for group, name in [(_STEPS, "steps"), (_COMMANDS, "compile and link")]
    ]
    lane_ends: dict[int, list[float]] = {_STEPS: [], _COMMANDS: []}
    for span in ordered:
        group = _STEPS if span.category == "step" else _COMMANDS
        ends = lane_ends[group]
        lane = next((lane for lane, end in enumerate(ends) if end <= span.start), len(ends))
        ends[lane : lane + 1] = [span.end]
        events.append(
            {
                "ph": "X",
                "name": span.name,
                "cat": span.category,
                "pid": group,
                "tid": lane,
                "ts": round((span.start - ordered[0].start) * 1e6),
                "dur": round((span.end - span.start) * 1e6),
            }
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"traceEvents": events}))
