"""One run of a plan: find the GPUs, spread the tests over them, and gather the results."""

import importlib.util
import math
import os
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.errors import ConfigError, RunError
from gpuyard.events import Reporter
from gpuyard.testing.runner import ctests, libraries, sanitizer
from gpuyard.testing.runner.devices import DRIVERS, survey
from gpuyard.testing.runner.junit import write_junit
from gpuyard.testing.runner.plan import CTest, Plan, Suite
from gpuyard.testing.runner.pytests import PytestQueue
from gpuyard.testing.runner.results import Outcome, Result
from gpuyard.testing.runner.screening import usable_devices
from gpuyard.testing.runner.slots import Slot

DEFAULT_TIMEOUT = 300


@dataclass(frozen=True)
class Options:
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
    """Done first: a bad path shows before any GPU time is spent, and no old result outlives it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file():
        path.unlink()
    elif path.is_dir():
        raise ConfigError(f"--junit: {path} is a folder", "name a file")


def run_plan(plan: Plan, options: Options, reporter: Reporter) -> Outcome:
    started = time.monotonic()
    if any(suite["pytest_folder"] for suite in plan["suites"]):
        _check_pytest()
    given = libraries.GivenFolders(options.libs)
    found, no_gpu = survey(plan["vendor"]) if plan["vendor"] in DRIVERS else ([], "")
    devices = usable_devices(plan, found, reporter)
    paths = libraries.locate(plan, given, reporter)
    if options.sanitize:
        sanitizer.check_vendor(plan["vendor"])
    checker = libraries.locate_sanitizer(plan, given) if options.sanitize and devices else None
    stop = threading.Event()
    with tempfile.TemporaryDirectory(prefix="gpuyard-loader-") as traces:
        env = {
            **options.env,
            "GPUYARD_PREFIX": plan["prefix"],
            "GPUYARD_VENDOR": plan["vendor"],
            "LD_LIBRARY_PATH": os.pathsep.join(paths.libraries),
            "PYTHONPATH": os.pathsep.join([*options.runner_path, *paths.python]),
            "PYTHONDONTWRITEBYTECODE": "1",  # the prefix and the store stay as they are
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),  # every worker collects alike
            **libraries.tracing(Path(traces)),
        }
        with tempfile.TemporaryDirectory(prefix="gpuyard-", ignore_cleanup_errors=True) as scratch:
            launcher = sanitizer.launcher(checker, Path(scratch)) if checker else []
            slots = [
                Slot(
                    device=device,
                    no_gpu=no_gpu,
                    env=env | {"TMPDIR": scratch, **(device.selection if device else {})},
                    sanitizer=launcher,
                    loader=plan["loader"],
                    timeout=options.timeout,
                    default_timeout=DEFAULT_TIMEOUT * (sanitizer.SLOWDOWN if checker else 1),
                    scratch=Path(scratch),
                    stop=stop,
                )
                for device in (*devices,) or (None,)
            ]
            results = _run_suites(plan["suites"], slots, reporter)
        loaded = libraries.loaded_files(plan, Path(traces))
    seconds = time.monotonic() - started
    outcome = Outcome(plan["cell"], results, devices, no_gpu, loaded, str(checker or ""), seconds)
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

    def drain(self, slot: Slot) -> Iterator[Result]:
        yield from self.drain_ctests(slot, self.parallel)
        if self._pytests:
            yield from self._pytests.drain(slot, slot.env)

    def drain_ctests(self, slot: Slot, chains: deque[list[CTest]]) -> Iterator[Result]:
        folders = filter(None, [slot.env["LD_LIBRARY_PATH"], *self.suite["library_path"]])
        env = {**slot.env, "LD_LIBRARY_PATH": os.pathsep.join(folders)}
        while True:
            try:
                chain = chains.popleft()
            except IndexError:
                return
            yield from ctests.run_chain(slot, self.suite["name"], chain, env)


def _run_suites(suites: Sequence[Suite], slots: Sequence[Slot], reporter: Reporter) -> list[Result]:
    queues = [_SuiteQueue(suite) for suite in suites]
    results: list[Result] = []

    def keep(new: Iterator[Result]) -> None:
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
            slots[0].stop.set()
            raise
    for queue in queues:
        keep(queue.drain_ctests(slots[0], queue.serial))
    order = [suite["name"] for suite in suites]
    return sorted(results, key=lambda result: order.index(result.suite))
