import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.caching import CUDA, User, section, write_script

import gpuyard
from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.paths import CHECKOUT

pytestmark = pytest.mark.sdk

CATALOG = Path(gpuyard.__file__).parent / "data" / "catalog"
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
    "private.cu": """
        #include <cassert>
        static __device__ int bias;
        namespace { __global__ void shift(int *p) { assert(p); *p += bias; } }
        template <class T> __global__ void clear(T *p) { *p = 0; }
        #ifdef EXTERNAL
        void run(int *p) { shift<<<1, 1>>>(p); }
        #else
        static void *used[] __attribute__((used)) = {(void *)shift, (void *)clear<int>};
        #endif
    """,
}
# TEST_CUDA=all takes each one in the catalog.
BACKENDS = os.environ.get("TEST_CUDA", CUDA).split()
if BACKENDS == ["all"]:
    BACKENDS = [f"cuda-{path.stem}" for path in sorted(CATALOG.glob("cuda/*.toml"))]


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


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([*archs(80), "-gencode=arch=compute_90,code=[sm_90,compute_90]"], ".nv_fatbin"),
        (["-arch=sm_80", "-rdc=true", "-lineinfo"], "__nv_relfatbin"),
    ],
    ids=["whole", "relocatable"],
)
def test_device_and_host_code_are_nvccs_byte_for_byte(tmp_path, backend, flags, name):
    user = User(tmp_path, FILES, backend)
    sliced = user.compile("private.cu", *flags, "-DEXTERNAL")
    assert (sliced.stats.uncacheable, sliced.warnings) == (0, [])
    with user.cache(enabled=False) as off:
        line = user.command(off, "private.cu", [*flags, "-DEXTERNAL"])
    if "-lineinfo" not in flags:  # then nvcc hashes the source's alias, for private names
        line += [f"-X{it}=--orig_src_path_name={CHECKOUT}/private.cu" for it in ("cudafe", "cicc")]
    subprocess.run(line, cwd=user.folder("plain"), check=True)
    for each in (name, ".text", ".rodata"):
        assert section(sliced.object, each) == section(user.folder("plain") / "a.o", each)


@pytest.mark.parametrize("backend", BACKENDS)
def test_separate_caches_at_other_paths_give_the_same_object(tmp_path, backend):
    # nvcc itself would put the time and its process ID into this one.
    users = [User(tmp_path / name, FILES, backend) for name in ("one", "deeper/second")]
    flags = [*archs(80), "-rdc=true", "-DNDEBUG"]  # `assert` would name the source
    first, second = (user.compile("private.cu", *flags) for user in users)
    assert (first.slices, second.slices, first.warnings) == ((0, 1), (0, 1), [])
    assert first.object.read_bytes() == second.object.read_bytes()


def logging_host(user):
    script = f"""echo "$*" >> '{user.home}/calls'; exec g++ "$@" """
    # The script differs from store to store, but in `prefixes` only its name counts.
    return ["-ccbin", write_script(user.home / "prefixes/logging/g++", script)]


def test_slices_hit_for_another_user_and_other_include_folders_with_no_host_half(user, tmp_path):
    user.compile("k.cu", *archs(80, 90), *logging_host(user))
    other = User(tmp_path / "deeper" / "second", FILES, CUDA)
    shutil.move(user.home / "compiler-cache", other.home)
    shutil.rmtree(tmp_path / "first")
    assert other.compile("k.cu", *archs(80), *logging_host(other)).slices == (1, 0)
    calls = (other.home / "calls").read_text()
    assert "cudafe1.cpp" not in calls
    assert "k.cu" not in calls  # nor was it preprocessed
    assert other.compile("k.cu", *archs(90), f"-I{tmp_path}", *logging_host(other)).slices == (1, 0)


def test_architectures_that_disagree_on_the_first_external_name_share_the_hosts(user):
    only = "#if __CUDA_ARCH__ == 800\nint early() { return 1; }\n#endif\n"
    user.write({"private.cu": only + FILES["private.cu"]})
    result = user.compile("private.cu", *archs(80, 90), "-DEXTERNAL")
    names = set(re.findall(rb"_GLOBAL__N__\w+?5shift", result.object.read_bytes()))
    assert (len(names), result.warnings) == (1, [])


def test_an_options_file_is_read_as_nvcc_reads_it(user):
    user.write({"k.cu": "__device__ int sum = SUM;\n", "flags": '"-DSUM=1 + 2" -O2'})
    flags = [*archs(80), "--options-file", user.root / "flags"]
    sliced = user.compile("k.cu", *flags)
    plain = user.compile("k.cu", *flags, cell="plain", enabled=False)
    assert sliced.slices == (0, 1)
    assert section(sliced.object, ".nv_fatbin") == section(plain.object, ".nv_fatbin")
    user.write({"flags": '-DSUM=\\"3\\"'})
    assert user.compile("k.cu", *flags).stats.uncacheable == 1


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("__global__ void k() { int unused; }\n", 0),
        ("__global__ void k() { nothing(); }\n", None),
        ("__global__ void k(int *p) { __shared__ int a[99999]; a[*p] = 1; *p = a[1]; }\n", 255),
    ],
    ids=["warning", "error", "ptxas"],
)
def test_messages_and_the_exit_code_are_nvccs(user, source, code):
    user.write({"k.cu": source})
    plain = user.compile("k.cu", *archs(80), enabled=False, code=code)
    assert plain.messages
    for _ in range(2):
        result = user.compile("k.cu", *archs(80), code=code)
        assert bool(result.code) == bool(plain.code)  # each front end has its own for an error
        assert (result.messages, result.warnings) == (plain.messages, [])


def test_an_unknown_step_sends_the_command_to_nvcc_untouched(user, tmp_path):
    nvcc = user.toolchain.compilers["CUDA"]
    compiler = write_script(
        tmp_path / "nvcc",
        f"""case "$*" in *--dryrun) echo '#$ novel a.ptx'; exec '{nvcc}' "$@";; esac\n"""
        'printf "%s\\n" "$@"',
    )
    result = user.compile("k.cu", *archs(80), compiler=compiler)
    with user.cache(enabled=False) as off:
        line = user.command(off, "k.cu", archs(80))
    assert result.messages.splitlines() == [str(word) for word in line[1:]]
    assert result.stats.reasons == ("an unknown step of nvcc's: novel",)


def test_a_launcher_that_is_killed_leaves_nothing_that_is_trusted(user):
    ptxas = user.toolchain.root / "bin/ptxas"
    real = ptxas.rename(ptxas.with_name("real"))
    write_script(ptxas, 'for last; do :; done; echo half > "$last"; kill -KILL $PPID')
    user.compile("k.cu", *archs(80), code=-9)
    real.replace(ptxas)
    result = user.compile("k.cu", *archs(80))
    assert result.slices == (0, 1)
    assert b"half" not in section(result.object, ".nv_fatbin")
