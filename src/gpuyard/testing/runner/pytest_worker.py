"""Collect one folder with pytest, then run whichever tests the runner names.

The runner calls `main` with SITE DISTRIBUTION REQUESTS REPLIES VARIABLES ARGUMENT...
The first two are as in the plan, and may be empty.
Requests and replies are lines of JSON in two named pipes, which get through any launcher.
VARIABLES are those that select this worker's GPU, and the arguments are pytest's.
"""

import faulthandler
import json
import os
import signal
import sys
from collections.abc import Generator, Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import TextIO

import pytest

from gpuyard.testing.plugin import needs_gpu
from gpuyard.testing.runner import built_modules
from gpuyard.testing.runner.devices import devices_part


class WorkerPlugin:
    def __init__(
        self, requests: TextIO, replies: TextIO, variables: Sequence[str], old_files: set[str]
    ) -> None:
        self._old_files = old_files
        self._requests = requests
        self._replies = replies
        self._selection = {name: os.environ[name] for name in variables}
        self._reports: list[pytest.TestReport | pytest.CollectReport] = []
        self.told_of_failure = False

    def _objection(self) -> str:
        """Say why no result of this process can be trusted; empty if there is no such reason."""
        if self._old_files and (old := self._old_files & _imported()):
            return (
                f"it imported {min(old)}, an installed copy and not what was built; "
                'uninstall that, or set system = "python" for the package'
            )
        return self._other_gpus()

    def _other_gpus(self) -> str:
        """Say how the tests have selected GPUs that they were not given; empty if they have not."""
        for name, given in self._selection.items():
            if (value := os.environ.get(name)) not in (given, "", "-1"):
                change = f"removed {name}" if value is None else f"set {name}={value}"
                return f"it {change}, and was given {given}; leave that variable alone"
        return ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        # With `-n` in the settings, pytest-xdist would leave this process no tests to find.
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[], distload=False)
        return (yield)

    def _reply(self, **fields: object) -> None:
        print(json.dumps(fields), file=self._replies, flush=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._reports.append(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""  # keeps progress dots out of the tests' output

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if reason := self._objection():
            raise pytest.UsageError(f"while pytest collected the tests, {reason}")
        items = _by_name(session.items)
        self.told_of_failure = any(report.failed for report in self._reports)
        self._reply(
            tests={name: needs_gpu(item) for name, item in items.items()},
            uncollected={report.nodeid: _describe(report) for report in self._reports},
        )
        for line in self._requests:
            name, following = json.loads(line)
            if not name:
                break
            self._reports.clear()
            # Knowing the next test, pytest keeps the fixtures that both use.
            session.config.hook.pytest_runtest_protocol(
                item=items[name], nextitem=items.get(following)
            )
            worst = min(self._reports, key=lambda report: (not report.failed, not report.skipped))
            needs_restart = worst.failed and needs_gpu(items[name]) and not _gpu_is_healthy()
            result = _describe(worst)
            if reason := self._objection():
                result, needs_restart = result | {"status": "failed", "reason": reason}, True
            self.told_of_failure |= worst.failed
            self._reply(result=result, needs_restart=needs_restart)
        return True


def _by_name(items: Sequence[pytest.Item]) -> dict[str, pytest.Item]:
    """Name each test from `tests/`, if all are there. pytest's own IDs need not be unique."""
    prefix = "tests/" if all(item.nodeid.startswith("tests/") for item in items) else ""
    named: dict[str, pytest.Item] = {}
    for number, item in enumerate(items, 1):
        name = item.nodeid.removeprefix(prefix)
        named[f"{name} (test {number})" if name in named else name] = item
    return named


def _describe(report: pytest.TestReport | pytest.CollectReport) -> dict[str, str]:
    if hasattr(report, "wasxfail") and report.skipped:
        reason = f"expected to fail: {report.wasxfail}".removesuffix(": ")
    elif isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
    elif crash := getattr(report.longrepr, "reprcrash", None):
        reason = crash.message.strip().partition("\n")[0]
    else:
        reason = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
    output = report.longreprtext if report.failed else ""
    return {"status": report.outcome, "reason": reason, "output": output}


def _gpu_is_healthy() -> bool:
    """Check for a kernel fault, after which every call in the same process fails."""
    try:
        devices_part(os.environ["GPUYARD_VENDOR"]).runtime().synchronize()
    except (OSError, RuntimeError, ImportError):
        return False
    return True


def _installed_files(distribution: str, site: str) -> set[str]:
    """List the files of a distribution's copies outside `site`, but for those that start Python."""
    folders = [folder for folder in sys.path if folder != site]
    copies = metadata.distributions(name=distribution, path=folders) if distribution else ()
    # What setuptools leaves in the source's folder has no RECORD.
    installed = (copy for copy in copies if copy.read_text("RECORD"))
    return {str(file.locate()) for copy in installed for file in copy.files or ()} - _imported()


def _imported() -> set[str]:
    modules = (it for it in list(sys.modules.values()) if type(it) is ModuleType)
    return {vars(module).get("__file__") or "" for module in modules}


def main(
    site: str, distribution: str, requests: str, replies: str, variables: str, *scope: str
) -> int:
    old_files = _installed_files(distribution, site)
    if site:
        built_modules.prefer(site)
        os.environ["PY_IGNORE_IMPORTMISMATCH"] = "1"  # tests within a package are found in `site`
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where a test hung
    arguments = [
        *("-p", "no:gpuyard", "-p", "gpuyard.testing.plugin"),
        *("-o", f"cache_dir={Path(requests).with_name('cache')}"),
        *("--capture=no", "-qq", "--no-summary", "--color=no", "--tb=short", *scope),
    ]
    with Path(requests).open() as incoming, Path(replies).open("w") as outgoing:
        plugin = WorkerPlugin(
            incoming, outgoing, variables.split(",") if variables else [], old_files
        )
        code = pytest.main(arguments, plugins=[plugin])
    # The runner has each test's result. A plugin may also fail the session as a whole.
    is_known = code == pytest.ExitCode.TESTS_FAILED and plugin.told_of_failure
    return 0 if is_known or code == pytest.ExitCode.NO_TESTS_COLLECTED else code
