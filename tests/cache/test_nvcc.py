import os
import select
import shutil
import signal
import subprocess

import pytest
from support.caching import CUDA, User, section, write_script

from gpuyard.cache.launcher import depfile

pytestmark = pytest.mark.sdk

FILES = {
    "k.cu": """
        #if __CUDA_ARCH__ == 800
        #include "ampere.h"
        #else
        #define FACTOR 2
        #endif
        __global__ void scale(float *p) { p[threadIdx.x] *= FACTOR; }
    """,
    "include/ampere.h": "#define FACTOR 3\n",
}


def archs(*numbers):
    return [f"--generate-code=arch=compute_{n},code=[sm_{n}]" for n in numbers]


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUYARD_CACHE_REMOTE", raising=False)
    return User(tmp_path / "first", FILES, CUDA)


def test_an_added_architecture_is_all_that_compiles_and_the_code_is_a_plain_builds(user):
    assert user.compile("k.cu", *archs(90), cell="one").slices == (0, 1)
    sliced = user.compile("k.cu", *archs(80, 90), cell="two")
    assert (sliced.slices, sliced.warnings, sliced.messages) == ((1, 1), [], "")
    plain = user.compile("k.cu", *archs(80, 90), cell="plain", enabled=False)
    assert section(sliced.object, ".nv_fatbin") == section(plain.object, ".nv_fatbin")
    listed = set(map(os.path.realpath, depfile.read(sliced.depfile)))
    assert listed >= set(map(os.path.realpath, depfile.read(plain.depfile)))
    assert str(user.root / "include/ampere.h") in listed
    assert user.compile("k.cu", *archs(80), cell="split").slices == (1, 0)


def test_a_wiped_build_and_a_second_user_hit_in_spite_of_temporary_names(user, tmp_path):
    ptx_only = "--generate-code=arch=compute_80,code=[compute_80]"
    first = user.compile("k.cu", ptx_only)
    assert (first.slices, first.warnings) == ((0, 1), [])
    assert user.compile("k.cu", ptx_only).counts == (1, 0)
    other = User(tmp_path / "deeper" / "second", FILES, CUDA)
    shutil.move(user.home / "compiler-cache", other.home)
    shutil.rmtree(tmp_path / "first")
    assert other.compile("k.cu", ptx_only).counts == (1, 0)


def test_code_that_uses_the_whole_list_misses_when_the_list_changes(user):
    user.write({"k.cu": "__device__ int list[] = {__CUDA_ARCH_LIST__};\n"})
    user.compile("k.cu", *archs(90))
    assert user.compile("k.cu", *archs(80, 90)).slices == (0, 2)


def test_a_launcher_that_fails_on_ptx_is_blamed_and_the_compiler_takes_over(user):
    real = user.tool("sccache").rename(user.tool("sccache").with_name("real"))
    write_script(
        real.with_name("sccache"),
        'case "$*" in *code=*compute*) echo "sccache: error: no cubin" >&2; exit 2;; esac\n'
        f"""exec bash -c 'exec -a sccache "$0" "$@"' '{real}' "$@" """,
    )
    result = user.compile("k.cu", "--generate-code=arch=compute_90,code=[compute_90]")
    assert result.object.exists()
    (warning,) = result.warnings
    assert all(words in warning for words in ("launcher failed", "no cubin", "--no-cache"))


def test_free_slots_become_threads_and_are_given_back(user, tmp_path):
    real, calls = (
        user.tool("sccache").rename(user.tool("sccache").with_name("real")),
        tmp_path / "c",
    )
    write_script(
        real.with_name("sccache"),
        f"""echo "$*" >> '{calls}'; exec bash -c 'exec -a sccache "$0" "$@"' '{real}' "$@" """,
    )
    os.mkfifo(tmp_path / "fifo")
    fifo = os.open(tmp_path / "fifo", os.O_RDWR | os.O_NONBLOCK)
    env = {"MAKEFLAGS": f"--jobserver-auth=fifo:{tmp_path}/fifo"}
    assert user.compile("k.cu", *archs(80, 90), env=env).slices == (0, 2)
    assert "--threads" not in calls.read_text()
    os.write(fifo, b"+++")
    assert user.compile("k.cu", *archs(90, 80), env=env).slices == (2, 0)
    assert "--threads 2\n" in calls.read_text()
    assert os.read(fifo, 10) == b"+++"
    os.close(fifo)


def test_closing_the_cache_ends_the_compilers_that_the_server_runs(user, tmp_path):
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    cicc = user.toolchain.root / "nvvm/bin/cicc"
    write_script(cicc, f'[ $# -lt 5 ] && exit\nexec > "{tmp_path}/alive"\necho $MARK\nsleep 60')
    with user.cache() as cache:
        launcher = subprocess.Popen(
            user.command(cache, "k.cu", archs(90)),
            cwd=user.folder(),
            env={**os.environ, **cache.env, "MARK": "the launcher's"},
            start_new_session=True,
        )
        assert select.select([alive], [], [], 60)[0]
        assert os.read(alive, 100) == b"the launcher's\n"
        os.killpg(launcher.pid, signal.SIGTERM)  # a background job would ignore SIGINT
        assert launcher.wait() != 0
    assert select.select([alive], [], [], 20)[0]
    assert os.read(alive, 100) == b""
    os.close(alive)
