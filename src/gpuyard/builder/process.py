"""Run build commands: under the job limit, into logs, and so that all of them can be ended."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard.builder.limits import JobLimit
from gpuyard.errors import BuildError
from gpuyard.events import Reporter

if TYPE_CHECKING:
    from gpuyard.builder.jobserver import JobServer

_GRACE_SECONDS = 3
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
        self._stopping = threading.Event()
        self._server: JobServer | None = None
        self._running: set[int] = set()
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
        with server.slot(self._stopping), log.open("a+b") as stream:
            stream.write(os.fsencode(f"$ {command}\n"))
            stream.flush()
            offset, start = stream.tell(), time.time()
            status = self._wait(argv, {**env, **server.env}, stream.fileno(), cwd)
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
        with self._lock:
            self._stopping.set()
            sessions = set(self._running)
        deadline = time.monotonic() + _GRACE_SECONDS
        _signal_all(_members(sessions), signal.SIGTERM)
        while (members := _members(sessions)) and time.monotonic() < deadline:
            time.sleep(0.05)
        _signal_all(members, signal.SIGKILL)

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

    def _wait(self, argv: Sequence[str | Path], env: dict[str, str], output: int, cwd: Path) -> int:
        with self._lock:
            if self._stopping.is_set():
                return -signal.SIGTERM
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._running.add(process.pid)
        try:
            return process.wait()
        finally:
            with self._lock:
                self._running.discard(process.pid)


def _members(sessions: set[int]) -> list[int]:
    """By session, because Ninja gives each compiler a process group of its own."""
    members = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, _, session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if int(session) in sessions and state != b"Z":
                members.append(int(entry.name))
    return members


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _excerpt(output: str) -> str:
    """From Ninja's first failure, which shows the command; otherwise the end."""
    lines = output.splitlines()
    failures = [number for number, line in enumerate(lines) if line.startswith("FAILED: ")]
    start = failures[0] if failures else max(0, len(lines) - _EXCERPT_LINES)
    return "\n".join(f"  | {line[:_LONGEST_LINE]}" for line in lines[start:][:_EXCERPT_LINES])
