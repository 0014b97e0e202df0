"""Run a plan: find the GPUs, spread the tests over them, and gather the results."""

import importlib.util
import math
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard import process, vendors
from gpuyard.audit.verdict import Image, verdict
from gpuyard.errors import ConfigError, RunError
from gpuyard.events import Reporter
from gpuyard.model.archs import parse_arch
from gpuyard.testing.runner import ctests, libraries
from gpuyard.testing.runner.devices import Device, survey
from gpuyard.testing.runner.junit import write_junit
from gpuyard.testing.runner.plan import CTest, Plan, Suite
from gpuyard.testing.runner.pytests import PytestQueue
from gpuyard.testing.runner.results import CaseResult, RunResult
from gpuyard.testing.runner.sanitizer import vendor_sanitizer
from gpuyard.testing.runner.slots import Slot

DEFAULT_TIMEOUT = 300


@dataclass(frozen=True)
class RunOptions:
    junit: Path | None = None
    libs: Sequence[Path] = ()
    sanitize: bool = False
    timeout: float | None = None
    env: Mapping[str, str] = field(default_factory=os.environ.copy)
    # Where the test processes find gpuyard, if it is not installed.
    runner_path: Sequence[str] = ()


def parse_timeout(text: str) -> float | None:
    with suppress(ValueError):
        if not text or 0 < float(text) < math.inf:
            return float(text) if text else None
    raise ConfigError(f'--timeout: "{text}" is not a positive number', "give seconds, such as 60")


def clear_junit(path: Path) -> None:
    """Remove old results, and refuse a bad path before any GPU time is spent."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file():
        path.unlink()
    elif path.is_dir():
        raise ConfigError(f"--junit: {path} is a folder", "name a file")


def run_plan(plan: Plan, options: RunOptions, reporter: Reporter) -> RunResult:
    started = time.monotonic()
    if any(suite["pytest_folder"] for suite in plan["suites"]):
        _check_pytest()
    given = libraries.index_folders(options.libs)
    found, no_gpu = survey(plan["vendor"]) if plan["vendor"] in vendors.GPU else ([], "")
    devices = _usable_devices(plan, found, reporter)
    paths = libraries.locate(plan, given, reporter)
    sanitizer = vendor_sanitizer(plan["vendor"]) if options.sanitize else None
    if sanitizer:
        sanitizer = (
            sanitizer.locate(given.get(sanitizer.name), plan["sanitizer"]) if devices else None
        )
    children = process.Group()
    with process.temporary_directory("gpuyard-loader-") as traces:
        with process.temporary_directory() as scratch:
            env = {
                **options.env,
                "GPUYARD_PREFIX": plan["prefix"],
                "GPUYARD_VENDOR": plan["vendor"],
                "LD_LIBRARY_PATH": os.pathsep.join(paths.libraries),
                "PYTHONPATH": os.pathsep.join([*options.runner_path, *paths.python]),
                "PYTHONDONTWRITEBYTECODE": "1",  # the prefix and the store stay as they are
                "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),  # workers collect alike
                "TMPDIR": str(scratch),
                **libraries.tracing(traces),
            }
            movable = sanitizer.without_spaces(scratch) if sanitizer else None
            slots = [
                Slot(
                    device=device,
                    no_gpu=no_gpu,
                    env={**env, **(device.selection if device else {})},
                    sanitizer=movable,
                    loader=plan["loader"],
                    timeout=options.timeout,
                    default_timeout=DEFAULT_TIMEOUT * (sanitizer.slowdown if sanitizer else 1),
                    scratch=scratch,
                    children=children,
                )
                for device in (*devices,) or (None,)
            ]
            results = _run_suites(plan["suites"], slots, reporter)
        loaded = libraries.loaded_files(plan, traces)
    seconds, checker = time.monotonic() - started, sanitizer.program if sanitizer else ""
    outcome = RunResult(plan["cell"], results, devices, no_gpu, loaded, checker, seconds)
    if options.junit:
        write_junit(outcome, options.junit)
    return outcome


def _check_pytest() -> None:
    if not importlib.util.find_spec("pytest"):
        raise RunError(
            f"there are pytest tests, and {sys.executable} has no pytest",
            f"{sys.executable} -m pip install pytest",
        )


class _SuiteQueue:
    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        chains = ctests.chains(suite["ctests"])
        self.serial = deque(filter(ctests.is_serial, chains))
        self.parallel = deque(chain for chain in chains if not ctests.is_serial(chain))
        folder = suite["pytest_folder"]
        self._pytests = PytestQueue(suite["name"], folder) if folder else None

    def drain(self, slot: Slot) -> Iterator[CaseResult]:
        yield from self.drain_ctests(slot, self.parallel)
        if self._pytests:
            yield from self._pytests.drain(slot, slot.env)

    def drain_ctests(self, slot: Slot, chains: deque[list[CTest]]) -> Iterator[CaseResult]:
        folders = filter(None, [slot.env["LD_LIBRARY_PATH"], *self.suite["library_path"]])
        env = {**slot.env, "LD_LIBRARY_PATH": os.pathsep.join(folders)}
        while True:
            try:
                chain = chains.popleft()
            except IndexError:
                return
            yield from ctests.run_chain(slot, self.suite["name"], chain, env)


def _run_suites(
    suites: Sequence[Suite], slots: Sequence[Slot], reporter: Reporter
) -> list[CaseResult]:
    queues = [_SuiteQueue(suite) for suite in suites]
    results: list[CaseResult] = []

    def keep(new: Iterator[CaseResult]) -> None:
        for result in new:
            results.append(result)
            if result.status == "failed":
                reporter.note(f"FAILED {result.suite}: {result.name}: {result.reason}")

    def work(slot: Slot) -> None:
        for queue in queues:
            if slot is slots[0]:
                reporter.note(f"testing {queue.suite['name']}")
            keep(queue.drain(slot))

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            for future in as_completed([pool.submit(work, slot) for slot in slots]):
                future.result()
        except BaseException:
            slots[0].children.stop()
            raise
    for queue in queues:
        keep(queue.drain_ctests(slots[0], queue.serial))
    order = [suite["name"] for suite in suites]
    return sorted(results, key=lambda result: order.index(result.suite))


def _usable_devices(plan: Plan, devices: Sequence[Device], reporter: Reporter) -> list[Device]:
    """Ask the audit which GPUs can run the binaries."""
    reasons = [_why_unusable(plan, device) for device in devices]
    if devices and all(reasons):
        raise RunError(
            reasons[0],
            f"add {devices[0].arch} to the backend's archs, or pass --archs {devices[0].arch}",
        )
    for reason in filter(None, reasons):
        reporter.warn(f"one GPU is left out: {reason}")
    return [device for device, reason in zip(devices, reasons, strict=True) if not reason]


def _why_unusable(plan: Plan, device: Device) -> str:
    for suite in plan["suites"]:
        for code in suite["device_code"]:
            images = [
                Image(parse_arch(arch), 0, tuple(made) or None) for arch, made in code["images"]
            ]
            if not (found := verdict(images, device.arch, device.driver)).runs:
                return f"{code['file']} cannot run on {device}: {found.reason}"
    return ""
