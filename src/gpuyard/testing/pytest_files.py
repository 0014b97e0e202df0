"""Ask pytest from which files it would collect tests. None of them is imported."""

import os
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from gpuyard import process
from gpuyard.toolchain.python import active_python

_PROBE = """
import os, sys
sys.path[:1] = filter(None, sys.path[:1])
import pytest

files = []

class Plugin:
    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector):
        if isinstance(collector, pytest.File):
            files.append(os.fsencode(collector.path))
            return pytest.CollectReport(collector.nodeid, "passed", None, [])

code = pytest.main(sys.argv[2:], [Plugin()])
if code in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
    with open(sys.argv[1], "wb") as answer:
        answer.write(b"\\0".join(files))
"""


def list_pytest_files(folder: Path, arguments: Sequence[str]) -> list[Path] | None:
    """Return None if pytest cannot say, as when its settings need something that is built."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    pythons = dict.fromkeys([active_python(), Path(sys.executable)])
    with process.temporary_directory() as scratch:
        answer = scratch / "files"
        listing = ["--collect-only", "-o", f"cache_dir={scratch / 'cache'}", *arguments]
        # A conftest.py may import what was built, but may also define an option of the settings.
        for conftests, python in product((["--noconftest"], []), pythons):
            process.run([python, "-c", _PROBE, answer, *conftests, *listing], cwd=folder, env=env)
            if answer.exists():
                return [Path(os.fsdecode(it)) for it in answer.read_bytes().split(b"\0") if it]
    return None
