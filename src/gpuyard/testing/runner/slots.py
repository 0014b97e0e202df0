"""A slot runs one test process at a time, on one GPU."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuyard.testing.runner.drivers import Device

POLL_SECONDS = 0.05
_GRACE_SECONDS = 2
_KEPT_OUTPUT_BYTES = 1 << 22


class Stopped(Exception):
    """The run was interrupted."""


@dataclass(frozen=True)
class Slot:
    device: Device | None
    no_gpu: str  # why GPU tests cannot run; empty if they can
    env: Mapping[str, str]
    sanitizer: Sequence[str]  # put before the command of a GPU test
    loader: Sequence[str]  # as in the plan
    timeout: float | None  # overrides the limits of the tests
    default_timeout: float
    scratch: Path
    stop: threading.Event

    def sdk_loader(self, env: Mapping[str, str]) -> list[str]:
        """What starts a program on the SDK's own C library, if it has one and is here."""
        if not self.loader or not Path(self.loader[0]).exists():
            return []
        folders = filter(None, [env.get("LD_LIBRARY_PATH"), *self.loader[1:]])
        # A program's RPATH leads to the build folder, and would win over the prefix.
        return [self.loader[0], "--inhibit-rpath", "", "--library-path", os.pathsep.join(folders)]


def system_loader() -> list[str]:
    """The one that started this Python."""
    mapped = Path("/proc/self/maps").read_text().split()
    return [word for word in mapped if Path(word).name.startswith("ld-")][:1]


class Child:
    """A process in a group of its own, whose output goes to a file so that it never blocks."""

    def __init__(self, slot: Slot, command: Sequence[str], cwd: str, env: Mapping[str, str]):
        self._stop = slot.stop
        if self._stop.is_set():
            raise Stopped
        self._log = tempfile.TemporaryFile(dir=slot.scratch)  # noqa: SIM115
        self._offset = 0
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def running(self) -> bool:
        if self._stop.is_set():
            raise Stopped
        return self.process.poll() is None

    def wait(self, seconds: float) -> bool:
        """Whether it ended in time."""
        deadline = time.monotonic() + seconds
        while self.running():
            if time.monotonic() > deadline:
                return False
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(POLL_SECONDS)
        return True

    def new_output(self) -> str:
        """What it printed since the last call; of a flood, only the end."""
        end = os.fstat(self._log.fileno()).st_size
        start, self._offset = max(self._offset, end - _KEPT_OUTPUT_BYTES), end
        return os.pread(self._log.fileno(), max(end - start, 0), start).decode(errors="replace")

    def end(self) -> str:
        """End it and whatever it started, and return the rest of its output."""
        if self._log.closed:
            return ""
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
            # A process that is stuck in the GPU driver outlives even SIGKILL.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_GRACE_SECONDS)
        with self._log:
            return self.new_output()


def describe_exit(code: int) -> str:
    return f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"


def describe_timeout(seconds: float) -> str:
    return f"timed out after {seconds:g} s"
