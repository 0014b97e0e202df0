"""Writing to a path that the user named."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from gpuyard.errors import ConfigError
from gpuyard.files import output_file
from gpuyard.testing.runner.run import clear_junit


def test_a_link_stays_and_its_target_is_written(tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to(target)
    with output_file(link) as file:
        file.write(b"new")
    assert target.read_bytes() == b"new"
    clear_junit(link)
    assert (link.is_symlink(), target.read_bytes()) == (True, b"")


def test_a_pipe_is_refused_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ConfigError, match="not a regular file"), output_file(pipe):
        pass
    assert pipe.is_fifo()


def test_the_next_writer_removes_a_killed_ones_draft_but_not_a_running_ones(tmp_path):
    script = """
import os, pathlib, gpuyard.files
with gpuyard.files.output_file(pathlib.Path("killed")):
    os.kill(os.getpid(), 9)
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert (killed.returncode, len(list(tmp_path.iterdir()))) == (-signal.SIGKILL, 1)
    with output_file(tmp_path / "a"), output_file(tmp_path / "b"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_a_failed_write_names_the_output_and_keeps_the_old_one(tmp_path):
    (path := tmp_path / "out").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as error, output_file(path) as file:
            file.write(bytes(200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.value.filename == str(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
