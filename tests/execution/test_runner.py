import os
import sys
from contextlib import closing

from gpuyard.events import Reporter
from gpuyard.execution import runner
from gpuyard.execution.jobs import JobLimit

WAITING = """
import os, time
print("[3/7] Building", flush=True)
deadline = time.time() + 60
while not os.path.exists("reported"):
    assert time.time() < deadline
    time.sleep(0.01)
"""


def test_a_long_step_says_how_far_it_is(tmp_path, monkeypatch):
    class Notes(Reporter):
        def note(self, text):
            if text.startswith("compiling a: 3 of 7 done"):
                (tmp_path / "reported").touch()

    monkeypatch.setattr(runner, "_SECONDS_BETWEEN_NOTES", 0.03)
    with closing(runner.Runner(JobLimit(1, "a test"), Notes())) as steps:
        argv = [sys.executable, "-c", WAITING]
        steps.run("compiling a", argv, env=os.environ, log=tmp_path / "log", cwd=tmp_path)
    assert (tmp_path / "reported").exists()
