"""One running launcher answers all of a build's compiles, and remembers nothing that can change."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.caching import User, write_script

from gpuyard.cache.launcher import search
from gpuyard.toolchain.environment import compose

pytestmark = pytest.mark.sdk

FILES = {
    "a.cpp": '#include "f.h"\nconst char* f() { return NAME; }\n',
    "include/f.h": '#define NAME "included"\n',
}


@pytest.fixture
def user(tmp_path):
    return User(tmp_path, FILES)


class OneBuild:
    def __init__(self, user, cache):
        self.user, self.cache = user, cache

    def start(self, *flags, compiler=None, env=None, **options):
        argv = self.user.command(self.cache, "a.cpp", flags, compiler)
        env = {**compose(self.user.toolchain).variables, **self.cache.env, **(env or {})}
        return subprocess.Popen(argv, cwd=self.user.folder(), env=env, **options)

    def compile(self, *flags, **options):
        assert self.start(*flags, **options).wait(60) == 0
        return (self.user.folder() / "a.o").read_bytes()

    def servers(self):
        folder = self.cache.env["_GPUYARD_CACHE_FOLDER"].encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_server = (process / "cmdline").read_bytes().endswith(b"--serve\0")
                if is_server and folder in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found


@contextmanager
def one_build(user):
    with user.cache() as cache:
        yield OneBuild(user, cache)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_compiler_is_the_clients_child_and_the_server_ends_with_the_build(user, tmp_path):
    log = tmp_path / "parents"
    body = f'echo "$(readlink /proc/$PPID/exe) $WHO" >> "{log}"\nexec g++ "$@"'
    compiler = write_script(tmp_path / "bin/g++-spy", body)
    with one_build(user) as build:
        for who in ("first", "second"):
            build.compile(f"-D{who}", compiler=compiler, env={"WHO": who})
        assert build.servers()
        [launcher] = build.cache.launchers["CXX"]
    assert set(log.read_text().splitlines()) == {f"{launcher} first", f"{launcher} second"}
    eventually(lambda: not build.servers())


def test_each_compile_of_a_build_is_looked_up_with_its_own_environment(user):
    user.write({"a.cpp": "#include <g.h>\n", "x/g.h": "int in_x;\n", "y/g.h": "int in_y;\n"})
    with one_build(user) as build:
        for name in "xyxy":
            assert f"in_{name}".encode() in build.compile(env={"CPATH": str(user.root / name)})
        assert build.cache.stats().hits == 2


def test_files_that_change_during_a_build_are_seen(user):
    asking = '#if __has_include("b.h")\n#define NAME "found"\n#else\n#define NAME "lacks"\n#endif\n'
    with one_build(user) as build:
        for _ in range(3):  # so that each worker has seen the first state
            assert b"included" in build.compile()
        user.write({"include/f.h": asking})
        assert b"lacks" in build.compile()
        user.write({"include/b.h": ""})
        assert b"found" in build.compile()
        user.write({"f.h": '#define NAME "beside"\n'})
        assert b"beside" in build.compile()


def test_a_remembered_listing_is_dropped_when_its_folder_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_COARSEST_CLOCK", 0.02)
    lookup = search.Search([f"-I{tmp_path}"], {})
    time.sleep(0.05)
    assert lookup.outcome([], b"late.h") == b""
    (tmp_path / "late.h").touch()
    assert b"late.h" in lookup.outcome([], b"late.h")


def test_a_server_that_is_killed_during_a_compile_costs_nothing(user, tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    body = f'touch "{began}"\nuntil [ -e "{go}" ]; do sleep 0.01; done\nexec g++ "$@"'
    with one_build(user) as build:
        client = build.start(compiler=write_script(tmp_path / "bin/g++-slow", body))
        eventually(began.exists)
        os.killpg(os.getpgid(build.servers()[0]), signal.SIGKILL)
        go.touch()
        assert client.wait(60) == 0
        assert b"included" in (user.folder() / "a.o").read_bytes()
        assert b"included" in build.compile()
        assert build.servers()


def test_a_compile_that_is_interrupted_is_not_stored(user, tmp_path):
    began = tmp_path / "began"
    body = f'g++ "$@"\n[ -e "{began}" ] && exit\n: > a.o\ntouch "{began}"\nsleep 60'
    compiler = write_script(tmp_path / "bin/g++-stuck", body)
    with one_build(user) as build:
        client = build.start(compiler=compiler, start_new_session=True)
        eventually(began.exists)
        os.killpg(client.pid, signal.SIGTERM)
        client.wait()
        assert b"included" in build.compile(compiler=compiler)
        assert (build.cache.stats().hits, build.cache.stats().misses) == (0, 1)


def test_a_long_build_uses_up_no_descriptors(user):
    with one_build(user) as build:
        for _ in range(40):
            build.compile()
        for server in build.servers():
            assert len(list(Path(f"/proc/{server}/fd").iterdir())) < 20


def test_a_new_build_folder_gets_the_stores_client_unless_that_is_damaged(user):
    def is_compiled_for(cell):
        with user.cache(cell) as cache:
            client = Path(*cache.launchers["CXX"])
        assert client.read_bytes().startswith(b"\x7fELF")
        return client.with_name("client.c").exists()

    assert [is_compiled_for("a"), is_compiled_for("b")] == [True, False]
    [kept] = user.home.glob("toolchains/*/gpuyard-launcher")
    kept.write_bytes(b"")
    assert [is_compiled_for("c"), is_compiled_for("d")] == [True, False]


def test_a_hit_counts_as_a_use_of_its_entry_and_writes_nothing_else(user):
    with user.cache() as cache:
        OneBuild(user, cache).compile()
        files = [path for path in (user.home / "compiler-cache").rglob("*") if path.is_file()]
        for path in files:
            os.utime(path, (0, 0))
        OneBuild(user, cache).compile()
        assert cache.stats().hits == 1
    touched = {path for path in files if path.stat().st_mtime}
    assert touched == {path for path in files if path.name not in ("stats", "CACHEDIR.TAG")}
