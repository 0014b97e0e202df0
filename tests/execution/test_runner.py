import os
import sys
from contextlib import closing

import pytest

from gpuyard.errors import BuildError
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


def test_credentials_reach_neither_the_log_nor_the_error(tmp_path):
    script = """
        printf 'from http://me:hun'; sleep 0.05; echo 'ter2@host/a.tgz, see https://host/b#c'
        echo "'https://host/d?key=hunter2'"; echo '  GET /d?key=hunter2 HTTP/1.1'
        echo '  Authorization: Basic hunter2' > /dev/stderr; printf "last $SITE_TOKEN"; exit 1
    """
    (tmp_path / "script").write_text(script)
    argv, log = ["sh", "script", "ftp://me:hunter2@host/"], tmp_path / "log"
    env = {**os.environ, "SITE_TOKEN": "long-hunter2"}
    steps = runner.Runner(JobLimit(1, "a test"), Reporter())
    with closing(steps), pytest.raises(BuildError) as failure:
        steps.run("a", argv, env=env, log=log, cwd=tmp_path)
    assert log.read_text().splitlines() == [
        "$ sh script ftp://host/",
        "from http://host/a.tgz, see https://host/b#c",
        "'https://host/d'",
        "  GET /d HTTP/1.1",
        "  Authorization: ***",
        "last ***",
    ]
    assert "hunter2" not in failure.value.message


def test_a_step_ends_though_what_it_started_holds_its_output(tmp_path):
    argv = ["sh", "-c", "sleep 600 & echo done"]
    with closing(runner.Runner(JobLimit(1, "a test"), Reporter())) as steps:
        assert steps.run("a", argv, env=os.environ, log=tmp_path / "log", cwd=tmp_path) == "done\n"
