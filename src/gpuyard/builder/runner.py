"""Run build commands: under the job limit, into logs, and so that all of them can be ended."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from gpuyard.builder.jobs import JobLimit, JobServer, job_server
from gpuyard.builder.trace import STEP, Timing
from gpuyard.errors import BuildError
from gpuyard.events import Reporter
from gpuyard.process import Argv, Group

# Lists the commands within a step that started at the given time.
ReadTimings = Callable[[float], list[Timing]] | None

_EXCERPT_LINES = 40
_LONGEST_LINE = 2000


class Runner:
    """Sets nothing up until the first command, so that a build with nothing to do stays quick."""

    def __init__(self, limit: JobLimit, reporter: Reporter) -> None:
        self.timings: list[Timing] = []
        self._limit = limit
        self._reporter = reporter
        self._lock = threading.Lock()
        self._children = Group()
        self._server: JobServer | None = None
        self._stack = ExitStack()

    def run(
        self,
        step: str,
        argv: Argv,
        *,
        env: Mapping[str, str],
        log: Path,
        cwd: Path,
        timings: ReadTimings = None,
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
            self.timings.append(Timing(step, STEP, start, time.time()))
            self.timings += timings(start) if timings and not status else []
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
        self._stack.close()

    def _job_server(self) -> JobServer:
        with self._lock:
            if self._server is None:
                self._reporter.note(f"jobs: {self._limit.jobs} ({self._limit.reason})")
                self._server = self._stack.enter_context(job_server(self._limit.jobs))
            return self._server


def _excerpt(output: str) -> str:
    """Quote from Ninja's first failure, which shows the command; otherwise the end."""
    lines = output.splitlines()
    failures = [number for number, line in enumerate(lines) if line.startswith("FAILED: ")]
    start = failures[0] if failures else max(0, len(lines) - _EXCERPT_LINES)
    return "\n".join(f"  | {line[:_LONGEST_LINE]}" for line in lines[start:][:_EXCERPT_LINES])
