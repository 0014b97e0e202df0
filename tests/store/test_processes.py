"""Real processes: many at once, killed, short of disk, and measured for memory."""

import fcntl
import os
import random
import resource
import signal
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest
from support.archives import archive, zstd
from support.file_server import request_for, stored, toml_of

from gpuyard.model.rows import Row
from gpuyard.store.store import Store
from gpuyard.store.verify import verify

DATA = random.Random(2).randbytes(3 << 20)
BODY = archive("tar", {"lib/data": DATA})

# Dies by SIGKILL just before its Nth change to the store, for each N until a fetch gets through.
KILLED_AT_EACH_STEP = """
import itertools, os, signal, sys
import gpuyard.store.fetching
from pathlib import Path
from gpuyard.model.rows import Row, Sdk
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store

base, url, digest = sys.argv[1:]
request = PrefixRequest(Sdk("sdk", "1.0", (Row("sdk", "1.0", urls=(url,), sha256=digest),)))
for step in itertools.count():
    if not os.fork():
        count = itertools.count()
        def hook(event, arguments):
            changes = event in ("open", "os.mkdir", "os.rename", "os.link", "os.symlink")
            if changes and str(arguments[0]).startswith(base) and next(count) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        Store(Path(base, str(step))).fetch([request])
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
        break
"""


@pytest.fixture
def start(repo):
    started = []

    def run(**options):
        command = [sys.executable, "-m", "gpuyard", "fetch-sdks", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=repo.root, **pipes, **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


def test_many_processes_download_once(server, repo, start, home):
    row = server.row(BODY)
    repo.write({"gpuyard.toml": toml_of(row)})
    (home / "locks").mkdir(parents=True)
    with (home / "store-lock").open("w") as gate:  # lines them all up
        fcntl.flock(gate, fcntl.LOCK_EX)
        processes = [start() for _ in range(4)]
        assert all("waiting" in process.stderr.readline() for process in processes)
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 4
    assert len(server.requests) == 1
    assert (stored(home, "prefixes")[0] / "lib/data").read_bytes() == DATA


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_download_is_resumed(server, repo, start, fetch, home, number):
    row = server.row(BODY, faults={"stall_after": 2 << 20})
    repo.write({"gpuyard.toml": toml_of(row)})
    process, partial = start(), home / "partial" / row.sha256
    while not (partial.exists() and partial.stat().st_size == 2 << 20):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode != 0
    assert stored(home) == [partial]

    assert (fetch(server.row(BODY)) / "lib/data").read_bytes() == DATA
    assert server.requests[-1][1]["Range"] == f"bytes={2 << 20}-"


def test_a_kill_at_any_step_leaves_nothing_that_passes_for_complete(server, tmp_path, monkeypatch):
    import trustme

    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")  # quicker to load than the system's
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"):
        monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
    row, base = server.row({"a/one": b"1", "b/two": b"2"}), tmp_path / "homes"
    script = [sys.executable, "-c", KILLED_AT_EACH_STEP, base, *row.urls, row.sha256]
    subprocess.run(script, check=True)
    homes = list(base.iterdir())
    assert len(homes) > 25
    assert any(stored(home, "prefixes") for home in homes)
    for home in homes:
        store = Store(home)
        assert verify(store.folders).damage == []
        (prefix,) = store.fetch([request_for(row)])
        assert [(prefix / name).read_bytes() for name in ("a/one", "b/two")] == [b"1", b"2"]
        assert stored(home, "partial", "staging") == []


@pytest.mark.parametrize("content", [DATA, bytes(3 << 20)], ids=["downloading", "unpacking"])
def test_a_full_disk_is_one_line_and_leaves_nothing_half_made(server, repo, start, home, content):
    repo.write({"gpuyard.toml": toml_of(server.row({"data": content}))})
    process = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2))
    *_, error, hint = process.communicate()[1].splitlines()
    assert process.returncode == 3
    assert error.startswith("error: the disk of the store")
    assert "gpuyard gc" in hint
    assert stored(home, "partial", "trees", "prefixes", "staging") == []


@pytest.mark.slow
def test_memory_does_not_grow_with_the_archives(repo, home, tmp_path):
    size, block = 260 << 20, bytes(1 << 20)
    with (
        zipfile.ZipFile(tmp_path / "zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
        zipped.open("data", "w") as member,
    ):
        member.writelines([block] * 260)
    for name in ("a", "b"):
        info = tarfile.TarInfo(name)
        info.size = size
        with zstd.open(tmp_path / name, "w") as packed:
            packed.writelines([info.tobuf(), *[block] * 261])
    rows = [Row(name, "1", path=str(tmp_path / name)) for name in ("a", "b", "zip")]
    repo.write({"gpuyard.toml": toml_of(*rows)})
    # ru_maxrss would count this process's memory too, up to the exec.
    script = (
        "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "runpy.run_module('gpuyard', run_name='__main__')"
    )
    status = subprocess.check_output([sys.executable, "-c", script, "fetch-sdks"], cwd=repo.root)
    assert int(status.partition(b"VmHWM:")[2].split()[0]) < 250 << 10
    files = [path for path in home.glob("*/*/*") if not path.name.startswith(".")]
    assert [path.stat().st_size for path in files] == [size] * 6
    for path in files:
        os.truncate(path, 0)
