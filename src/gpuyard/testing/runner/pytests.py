"""Run pytest tests in a worker for each slot, and replace a worker that crashes or hangs."""

import json
import os
import select
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpuyard.testing.runner.results import CaseResult
from gpuyard.testing.runner.slots import LoggedChild, Slot, describe_exit, describe_timeout

_POLL_SECONDS = 0.05


class _WorkerLost(Exception):
    """The worker crashed or hung. The text says which."""


class _WorkerProcess:
    def __init__(self, slot: Slot, folder: str, env: Mapping[str, str], stack: ExitStack) -> None:
        pipes = Path(tempfile.mkdtemp(dir=slot.scratch))
        paths = [str(pipes / "requests"), str(pipes / "replies")]
        for path in paths:
            os.mkfifo(path)
        # Opened for both directions, a pipe does not wait for its other end.
        self._requests, self._replies = (os.open(path, os.O_RDWR) for path in paths)
        stack.callback(os.close, self._requests)
        stack.callback(os.close, self._replies)
        module = ["-P", "-u", "-m", "gpuyard.testing.runner.pytest_worker"]
        checker = slot.sanitizer.command if slot.sanitizer else []
        command = [*checker, *slot.sdk_loader(env), sys.executable, *module, folder, *paths]
        self.child = LoggedChild(slot, command, folder, env, stack)

    def request(self, name: str, following: str) -> None:
        os.write(self._requests, json.dumps([name, following]).encode() + b"\n")

    def reply(self, limit: float) -> Any:
        deadline = time.monotonic() + limit
        line = b""
        while not line.endswith(b"\n"):
            running = self.child.process.poll() is None
            if select.select([self._replies], [], [], _POLL_SECONDS)[0]:
                line += os.read(self._replies, 1 << 16)
            elif not running:
                raise _WorkerLost(describe_exit(self.child.process.returncode))
            elif time.monotonic() > deadline:
                raise _WorkerLost(describe_timeout(limit))
        return json.loads(line)

    def finish(self, limit: float) -> None:
        self.request("", "")
        if not self.child.wait(limit):
            raise _WorkerLost(describe_timeout(limit))
        if code := self.child.process.returncode:
            raise _WorkerLost(describe_exit(code))


class PytestQueue:
    """The tests of one folder. Every slot takes from it until it is empty."""

    def __init__(self, suite: str, folder: str) -> None:
        self._suite = suite
        self._folder = folder
        self._lock = threading.Lock()
        self._collected = False
        self._needs_gpu: dict[str, bool] = {}
        self._waiting: deque[str] = deque()

    def drain(self, slot: Slot, env: Mapping[str, str]) -> Iterator[CaseResult]:
        while not self._collected or self._waiting:
            with ExitStack() as stack:
                yield from self._serve(slot, _WorkerProcess(slot, self._folder, env, stack))

    def _serve(self, slot: Slot, worker: _WorkerProcess) -> Iterator[CaseResult]:
        limit = slot.timeout or slot.default_timeout
        startup_limit = max(limit, slot.default_timeout)  # also for its exit
        try:
            yield from self._fill(slot, worker.reply(startup_limit))
        except _WorkerLost as loss:
            output = worker.child.end()
            yield from self._abandon(slot.finding(output) or f"pytest {loss}", output)
            return
        worker.child.new_output()
        name = self._take()
        while name:
            following = self._take()
            result, usable = self._run(slot, worker, name, following, limit)
            if not usable and following:
                self._waiting.appendleft(following)
            yield result
            if not usable:
                return
            name = following
        try:
            worker.finish(startup_limit)
        except _WorkerLost as loss:
            output = worker.child.end()
            reason = slot.finding(output) or f"after its last test, pytest {loss}"
            yield CaseResult(self._suite, "pytest exit", "failed", reason=reason, output=output)

    def _fill(self, slot: Slot, collection: Any) -> list[CaseResult]:
        """Queue what the first worker found. Returns the results that need no run."""
        with self._lock:
            if self._collected:
                return []
            self._needs_gpu = tests = collection["tests"]
            skipped = {name: None for name, gpu in tests.items() if gpu and slot.no_gpu}
            self._waiting.extend(name for name in tests if name not in skipped)
            self._collected = True
        return [
            *(
                CaseResult(self._suite, name, **why)
                for name, why in collection["uncollected"].items()
            ),
            *(CaseResult(self._suite, name, "skipped", True, slot.no_gpu) for name in skipped),
        ]

    def _abandon(self, reason: str, output: str) -> Iterator[CaseResult]:
        with self._lock:
            self._collected = True
        yield CaseResult(self._suite, "pytest collection", "failed", reason=reason, output=output)
        while name := self._take():
            yield CaseResult(
                self._suite, name, "failed", self._needs_gpu[name], f"not run: {reason}"
            )

    def _take(self) -> str:
        with self._lock:
            return self._waiting.popleft() if self._waiting else ""

    def _run(
        self, slot: Slot, worker: _WorkerProcess, name: str, following: str, limit: float
    ) -> tuple[CaseResult, bool]:
        """Run one test. Also returns whether its worker can run another."""
        started = time.monotonic()
        worker.request(name, following)
        try:
            reply = worker.reply(limit)
            status, reason = reply["result"]["status"], reply["result"]["reason"]
            output = worker.child.new_output() + reply["result"]["output"]
            usable = not reply["needs_restart"]
        except _WorkerLost as loss:
            status, reason, output, usable = "failed", str(loss), worker.child.end(), False
        if found := slot.finding(output):
            status, reason, usable = "failed", found, False
        # A test may also ask for the GPU as it runs.
        gpu = self._needs_gpu[name] or (status == "skipped" and reason == slot.no_gpu != "")
        seconds = time.monotonic() - started
        return CaseResult(
            self._suite, name, status, gpu, reason, output, seconds, slot.device
        ), usable
