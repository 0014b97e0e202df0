"""Collect one folder with pytest, then run whichever tests the runner names.

Usage: python -m gpuyard.testing.runner.pytest_worker FOLDER REQUESTS REPLIES
Requests and replies are lines of JSON in two named pipes, which get through any launcher.
"""

import faulthandler
import json
import os
import signal
import sys
from pathlib import Path
from typing import TextIO

import pytest

from gpuyard.testing.plugin import needs_gpu
from gpuyard.testing.runner.devices import devices_part


class WorkerPlugin:
    def __init__(self, requests: TextIO, replies: TextIO) -> None:
        self._requests = requests
        self._replies = replies
        self._reports: list[pytest.TestReport | pytest.CollectReport] = []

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
        items = {item.nodeid: item for item in session.items}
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
            self._reply(result=_describe(worst), needs_restart=needs_restart)
        return True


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


def main(folder: Path, requests: Path, replies: Path) -> int:
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where a test hung
    # A bundle holds nothing above the folder, so nothing above it may count here either.
    settings = folder / "pytest.ini"
    arguments = [
        *("-c", str(settings) if settings.is_file() else os.devnull),
        *(f"--rootdir={folder}", f"--confcutdir={folder}"),
        *("-p", "no:gpuyard", "-p", "gpuyard.testing.plugin", "-p", "no:cacheprovider"),
        *("--capture=no", "-qq", "--no-summary", "--color=no", "--tb=short", "."),
    ]
    with requests.open() as incoming, replies.open("w") as outgoing:
        code = pytest.main(arguments, plugins=[WorkerPlugin(incoming, outgoing)])
    # The runner has each test's result; report only errors of pytest itself.
    return 0 if code in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED) else code


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
