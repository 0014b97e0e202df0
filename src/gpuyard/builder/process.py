"""Run build commands: under the job limit, into logs, and so that all of them can be ended."""

import os
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard.builder.limits import JobLimit
from gpuyard.errors import BuildError
from gpuyard.events import Reporter
from gpuyard.process import Group

if TYPE_CHECKING:
    from gpuyard.builder.jobserver import JobServer

_EXCERPT_LINES = 40
_LONGEST_LINE = 2000


@dataclass(frozen=True)
class Span:
    """Something that took time, for the trace. Times are seconds since the epoch."""

    name: str
    category: str
    start: float
    end: float


class Runner:
    """Sets nothing up until the first command, so that a build with nothing to do stays quick."""

    def __init__(self, limit: JobLimit, reporter: Reporter) -> None:
        self.spans: list[Span] = []
        self._limit = limit
        self._reporter = reporter
        self._lock = threading.Lock()
        self._children = Group()
        self._server: JobServer | None = None
        self._steps = 0

    @contextmanager
    def step(self) -> Iterator[None]:
        """Around a series of commands."""
        with self._lock:
            self._steps += 1
        try:
            yield
        finally:
            with self._lock:
                self._steps -= 1

    @property
    def is_crowded(self) -> bool:
        """Whether more steps are under way than can run."""
        return self._steps > self._limit.jobs

    def run(
        self, step: str, argv: Sequence[str | Path], *, env: Mapping[str, str], log: Path, cwd: Path
    ) -> str:
        """Append the command and its output to `log`, and return the output."""
        server = self._job_server()
        command = shlex.join(map(str, argv))
        log.parent.mkdir(parents=True, exist_ok=True)
        with server.slot(self._children.stopping), log.open("a+b") as stream:
            stream.write(os.fsencode(f"$ {command}\n"))
            stream.flush()
            offset, start = stream.tell(), time.time()
            env = {**env, **server.env}
            with self._children.start(argv, env=env, cwd=cwd, stdout=stream) as child:
                status = child.process.wait()
            self.spans.append(Span(step, "step", start, time.time()))
            stream.seek(offset)
            output = stream.read().decode(errors="replace")
        if status:
            raise BuildError(
                f"{step} failed (exit {status})\n  $ {command}\n{_excerpt(output)}",
                f"the whole log is {log}",
            )
        return output

    def stop(self) -> None:
        """End every running command and all that it started."""
        self._children.stop()

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _job_server(self) -> "JobServer":
        from gpuyard.builder.jobserver import JobServer

        with self._lock:
            if self._server is None:
                self._reporter.note(f"jobs: {self._limit.jobs} ({self._limit.reason})")
                self._server = JobServer(self._limit.jobs)
            return self._server


def _excerpt(output: str) -> str:
    """From Ninja's first failure, which shows the command; otherwise the end."""
    lines = output.splitlines()
    failures = [number for number, line in enumerate(lines) if line.startswith("FAILED: ")]
    start = failures[0] if failures else max(0, len(lines) - _EXCERPT_LINES)
    return "\n".join(f"  | {line[:_LONGEST_LINE]}" for line in lines[start:][:_EXCERPT_LINES])
