"""Run pytest tests in a worker for each job, and replace a worker that crashes or hangs."""

import json
import os
import select
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from itertools import cycle, islice
from typing import Any

from gpuyard import process
from gpuyard.testing.runner.devices import Device
from gpuyard.testing.runner.instrumented import preloading
from gpuyard.testing.runner.plan import Suite
from gpuyard.testing.runner.results import CaseResult
from gpuyard.testing.runner.settings import RunSettings, describe_exit, describe_timeout

# As `python -P -m`, which Python 3.10 lacks.
_START_WORKER = (
    "import sys; sys.path[:1] = filter(None, sys.path[:1]); "
    "from gpuyard.testing.runner.pytest_worker import main; sys.exit(main(*sys.argv[1:]))"
)
_POLL_SECONDS = 0.05
_KEPT_OUTPUT_BYTES = 1 << 22


def run_pytests(suite: Suite, settings: RunSettings, keep: Callable[[CaseResult], None]) -> None:
    queue = _PytestQueue(suite, settings)
    devices: list[Device | None] = [*islice(cycle(settings.devices or [None]), settings.jobs)]

    def work(device: Device | None) -> None:
        for result in queue.drain(device):
            keep(result)

    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            for future in as_completed([pool.submit(work, device) for device in devices]):
                future.result()
        finally:
            queue.children.stop()


class _WorkerLost(Exception):
    """The worker crashed or hung. The text says which."""


class _Worker:
    """A process that ends with `stack`. Its output goes to a file, so that it never blocks."""

    def __init__(self, queue: "_PytestQueue", device: Device | None, stack: ExitStack) -> None:
        self.device = device
        settings, env = queue.settings, queue.settings.env_for(device)
        pipes = stack.enter_context(process.temporary_directory())
        paths = [str(pipes / "requests"), str(pipes / "replies")]
        for path in paths:
            os.mkfifo(path)
        # Opened for both directions, a pipe does not wait for its other end.
        self._requests, self._replies = (os.open(path, os.O_RDWR) for path in paths)
        stack.callback(os.close, self._requests)
        stack.callback(os.close, self._replies)
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._offset = 0
        command = [
            *(settings.sanitizer.command if settings.sanitizer else ()),
            *preloading(settings.runtimes),
            *(settings.python, "-u", "-c", _START_WORKER, settings.site, queue.distribution),
            *(*paths, ",".join(device.selection if device else ()), *queue.arguments),
        ]
        child = queue.children.start(command, cwd=queue.folder, env=env, stdout=self._log)
        self._child = stack.enter_context(child)
        stack.callback(self._child.stop)  # a daemon that a test left would keep its GPU

    def request(self, name: str, following: str) -> None:
        os.write(self._requests, json.dumps([name, following]).encode() + b"\n")

    def reply(self, limit: float) -> Any:
        deadline = time.monotonic() + limit
        line = b""
        while not line.endswith(b"\n"):
            code = self._child.process.poll()
            if select.select([self._replies], [], [], _POLL_SECONDS)[0]:
                line += os.read(self._replies, 1 << 16)
            elif code is not None:
                raise _WorkerLost(describe_exit(code))
            elif time.monotonic() > deadline:
                raise _WorkerLost(describe_timeout(limit))
        return json.loads(line)

    def finish(self, limit: float) -> None:
        self.request("", "")
        try:
            if code := self._child.process.wait(limit):
                raise _WorkerLost(describe_exit(code))
        except subprocess.TimeoutExpired:
            raise _WorkerLost(describe_timeout(limit)) from None

    def new_output(self) -> str:
        """Return what it printed since the last call; of a flood, only the end."""
        end = os.fstat(self._log.fileno()).st_size
        start, self._offset = max(self._offset, end - _KEPT_OUTPUT_BYTES), end
        return os.pread(self._log.fileno(), max(end - start, 0), start).decode(errors="replace")

    def end(self) -> str:
        """End it and whatever it started, and return the rest of its output."""
        self._child.stop()
        return self.new_output()


class _PytestQueue:
    """The tests of one folder. Every worker takes from it until it is empty."""

    def __init__(self, suite: Suite, settings: RunSettings) -> None:
        self.settings = settings
        self.folder = suite["pytest_folder"]
        self.arguments = suite["pytest_arguments"]
        self.distribution = suite.get("distribution", "")
        self.children = process.Group()
        self._suite = suite["name"]
        self._lock = threading.Lock()
        self._collected = False
        self._needs_gpu: dict[str, bool] = {}
        self._waiting: deque[str] = deque()

    def drain(self, device: Device | None) -> Iterator[CaseResult]:
        while not self._collected or self._waiting:
            with ExitStack() as stack:
                for result in self._serve(_Worker(self, device, stack)):
                    if self.children.stopping.is_set():
                        return  # the worker was ended; its test did not fail
                    yield result

    def _finding(self, output: str) -> str:
        return self.settings.sanitizer.first_finding(output) if self.settings.sanitizer else ""

    def _serve(self, worker: _Worker) -> Iterator[CaseResult]:
        default = self.settings.default_timeout * self.settings.slowdown
        limit = self.settings.timeout or default
        startup_limit = max(limit, default)  # also for its exit
        try:
            yield from self._fill(worker.reply(startup_limit))
        except _WorkerLost as loss:
            output = worker.end()
            yield from self._abandon(self._finding(output) or f"pytest {loss}", output)
            return
        worker.new_output()
        name = self._take()
        while name:
            following = self._take()
            result, usable = self._run(worker, name, following, limit)
            if not usable and following:
                self._waiting.appendleft(following)
            yield result
            if not usable:
                return
            name = following
        try:
            worker.finish(startup_limit)
        except _WorkerLost as loss:
            output = worker.end()
            reason = self._finding(output) or f"after its last test, pytest {loss}"
            yield CaseResult(self._suite, "pytest exit", "failed", reason=reason, output=output)

    def _fill(self, collection: Any) -> list[CaseResult]:
        """Queue what the first worker found. Returns the results that need no run."""
        selects, no_gpu = self.settings.selects, self.settings.no_gpu
        with self._lock:
            if self._collected:
                return []
            self._needs_gpu = {
                name: gpu for name, gpu in collection["tests"].items() if selects(name)
            }
            skipped = {name: None for name, gpu in self._needs_gpu.items() if gpu and no_gpu}
            self._waiting.extend(name for name in self._needs_gpu if name not in skipped)
            self._collected = True
        # A file that cannot be collected may hold tests that the filter would select.
        uncollected = [
            CaseResult(self._suite, name, **why)
            for name, why in collection["uncollected"].items()
            if why["status"] == "failed" or selects(name)
        ]
        return [
            *uncollected,
            *(CaseResult(self._suite, n, "skipped", True, no_gpu) for n in skipped),
        ]

    def _abandon(self, reason: str, output: str) -> Iterator[CaseResult]:
        with self._lock:
            self._collected = True
        yield CaseResult(self._suite, "pytest collection", "failed", reason=reason, output=output)
        while name := self._take():
            gpu = self._needs_gpu[name]
            yield CaseResult(self._suite, name, "failed", gpu, f"not run: {reason}")

    def _take(self) -> str:
        with self._lock:
            return self._waiting.popleft() if self._waiting else ""

    def _run(
        self, worker: _Worker, name: str, following: str, limit: float
    ) -> tuple[CaseResult, bool]:
        """Run one test. Also returns whether its worker can run another."""
        started = time.monotonic()
        worker.request(name, following)
        try:
            reply = worker.reply(limit)
            status, reason = reply["result"]["status"], reply["result"]["reason"]
            output = worker.new_output() + reply["result"]["output"]
            usable = not reply["needs_restart"]
        except _WorkerLost as loss:
            status, reason, output, usable = "failed", str(loss), worker.end(), False
        if found := self._finding(output):
            status, reason, usable = "failed", found, False
        # A test may also ask for the GPU as it runs.
        gpu = self._needs_gpu[name] or (
            status == "skipped" and reason == self.settings.no_gpu != ""
        )
        seconds = time.monotonic() - started
        result = CaseResult(self._suite, name, status, gpu, reason, output, seconds, worker.device)
        return result, usable
