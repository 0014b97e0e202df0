import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpuyard import process

# Prints the IDs of a plain child, one with no environment, and a daemon that has no parent left.
FAMILY = "sleep 60 & echo $!; env -i sleep 60 & echo $!; (setsid sleep 60 & echo $!); wait"


def is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{int(pid)}/stat").read_text()
    except OSError:
        return False


def test_output_and_exit_code_are_returned():
    done = process.run(["sh", "-c", r"printf 'a\377'; echo b >&2; exit 3"])
    assert (done.returncode, os.fsencode(done.stdout), done.stderr) == (3, b"a\xff", "b\n")


def test_a_stopped_group_ends_every_descendant_and_starts_nothing_more():
    group = process.Group()
    with group.start(["sh", "-c", FAMILY]) as child:
        pids = [child.process.stdout.readline() for _ in range(3)]
        assert all(map(is_running, pids))
        group.stop()
        assert not any(map(is_running, pids))
    with pytest.raises(process.Stopped), group.start(["true"]):
        pass


def test_what_a_command_left_in_the_background_ends_with_it():
    assert not is_running(process.run(["sh", "-c", "sleep 60 > /dev/null 2>&1 & echo $!"]).stdout)


def test_descendants_and_temporary_directories_do_not_outlive_a_kill():
    script = f"""if True:
        from gpuyard import process
        with process.temporary_directory() as directory:
            print(directory, flush=True)
            process.Child(["sh", "-c", "sleep 0.2; " + {FAMILY!r}], stdout=None).process.wait()
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        directory, *pids = (parent.stdout.readline().decode().strip() for _ in range(4))
        assert Path(directory).is_dir() and all(map(is_running, pids))
        parent.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 20
    while Path(directory).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not Path(directory).exists()
    assert not any(map(is_running, pids))
