"""The settings that CTest and pytest suites share."""

import math
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuyard.testing.runner.devices import Device
from gpuyard.testing.runner.sanitizer import Sanitizer


@dataclass(frozen=True)
class RunSettings:
    devices: Sequence[Device]
    no_gpu: str  # why GPU tests cannot run; empty if they can
    env: Mapping[str, str]
    sanitizer: Sanitizer | None
    ctest: str
    timeout: float | None  # overrides the limits of the tests
    name_filter: re.Pattern[str] | None
    jobs: int
    verbose: bool
    default_timeout: float = 300
    runtimes: Sequence[str] = ()  # as in the plan
    python: str = sys.executable  # runs pytest
    site: str = ""  # as in the plan
    sdk_path: Sequence[str] = ()  # the folders of SDKs' Python packages

    @property
    def tests_per_gpu(self) -> int:
        return math.ceil(self.jobs / max(len(self.devices), 1))

    @property
    def slowdown(self) -> int:
        return self.sanitizer.slowdown if self.sanitizer else 1

    def selects(self, name: str) -> bool:
        return not self.name_filter or bool(self.name_filter.search(name))

    def env_for(self, device: Device | None) -> dict[str, str]:
        return {**self.env, **(device.selection if device else {})}


def describe_exit(code: int) -> str:
    return f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"


def describe_timeout(seconds: float) -> str:
    return f"timed out after {seconds:g} s"
