"""A slot runs one test process at a time, on one GPU."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuyard.process import Group
from gpuyard.testing.runner.devices import Device
from gpuyard.testing.runner.sanitizer import Sanitizer

_KEPT_OUTPUT_BYTES = 1 << 22


@dataclass(frozen=True)
class Slot:
    device: Device | None
    no_gpu: str  # why GPU tests cannot run; empty if they can
    env: Mapping[str, str]
    sanitizer: Sanitizer | None
    loader: Sequence[str]  # as in the plan
    timeout: float | None  # overrides the limits of the tests
    default_timeout: float
    scratch: Path
    children: Group

    def finding(self, output: str) -> str:
        return self.sanitizer.first_finding(output) if self.sanitizer else ""

    def sdk_loader(self, env: Mapping[str, str]) -> list[str]:
        """Return the command that starts a program on the SDK's own C library, if any."""
        if not self.loader or not Path(self.loader[0]).exists():
            return []
        folders = filter(None, [env.get("LD_LIBRARY_PATH"), *self.loader[1:]])
        # A program's RPATH leads to the build folder, and would win over the prefix.
        return [self.loader[0], "--inhibit-rpath", "", "--library-path", os.pathsep.join(folders)]


def system_loader() -> list[str]:
    """Return the dynamic loader that started this Python."""
    mapped = Path("/proc/self/maps").read_text().split()
    return [word for word in mapped if Path(word).name.startswith("ld-")][:1]


class LoggedChild:
    """A child whose output goes to a file, so that it never blocks. It ends with `stack`."""

    def __init__(
        self, slot: Slot, command: Sequence[str], cwd: str, env: Mapping[str, str], stack: ExitStack
    ) -> None:
        self._log = stack.enter_context(tempfile.TemporaryFile(dir=slot.scratch))  # noqa: SIM115
        self._offset = 0
        child = stack.enter_context(
            slot.children.start(command, cwd=cwd, env=env, stdout=self._log)
        )
        self.process, self._stop = child.process, child.stop

    def wait(self, seconds: float) -> bool:
        """Return whether it ended in time."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def new_output(self) -> str:
        """Return what it printed since the last call; of a flood, only the end."""
        end = os.fstat(self._log.fileno()).st_size
        start, self._offset = max(self._offset, end - _KEPT_OUTPUT_BYTES), end
        return os.pread(self._log.fileno(), max(end - start, 0), start).decode(errors="replace")

    def end(self) -> str:
        """End it and whatever it started, and return the rest of its output."""
        self._stop()
        return self.new_output()


def describe_exit(code: int) -> str:
    return f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"


def describe_timeout(seconds: float) -> str:
    return f"timed out after {seconds:g} s"
