import os
import re
import shutil
import subprocess
import time

import pytest
from support.caching import ROCM, User, section, write_script

from gpuyard.audit.binary import read_binary
from gpuyard.cache.launcher import depfile

pytestmark = pytest.mark.sdk

# Without HIP's headers, which would take most of the time.
LIGHT = ["-x", "hip", "-nogpuinc", "-O2"]
FILES = {
    "k.hip": """
        __attribute__((device)) int registered;
        #ifdef __HIP_DEVICE_COMPILE__
        #include "device.h"
        __attribute__((device, used)) int scale(int x) { return FACTOR * x; }
        #endif
    """,
    "include/device.h": "#define FACTOR 2\n",
    "real.cpp": """
        #include <hip/hip_runtime.h>
        static __device__ int bias;
        namespace { __global__ void scale(float *p) { p[threadIdx.x] *= sinf(bias); } }
        void run(float *p) { scale<<<1, 1>>>(p); }
    """,
}
# From 65,280 sections on, ELF keeps their number elsewhere.
MANY_SECTIONS = r"""
    #ifndef __HIP_DEVICE_COMPILE__
    asm(".macro one\n.section .s\\@\n.endm\n.rept 66000\none\n.endr\n.text");
    #endif
"""


def targets(*names):
    return [f"--offload-arch={name}" for name in names]


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUYARD_CACHE_REMOTE", raising=False)
    return User(tmp_path / "first", FILES, ROCM)


def test_hipcc_gives_the_code_objects_of_a_plain_build(user):
    hipcc = user.toolchain.cmake["HIP_HIPCC_EXECUTABLE"]
    flags = ["--amdgpu-target=gfx90a:xnack-", "--offload-arch=gfx1030"]
    sliced = user.compile("real.cpp", *flags, compiler=hipcc)
    plain = user.compile("real.cpp", *flags, compiler=hipcc, cell="plain", enabled=False)
    assert (sliced.slices, sliced.warnings, sliced.messages) == ((0, 2), [], "")
    for name in (".hip_fatbin", ".text"):
        assert section(sliced.object, name) == section(plain.object, name)
    listed = map(os.path.realpath, depfile.read(sliced.depfile))
    assert set(listed) >= set(map(os.path.realpath, depfile.read(plain.depfile)))


def test_no_target_is_compiled_twice_as_the_list_changes(user):
    def slices(*names):
        return user.compile("k.hip", *LIGHT, *targets(*names), cell=str(len(names))).slices

    assert slices("gfx90a:xnack-", "gfx90a:xnack+") == (0, 2)
    assert slices("gfx90a:xnack-", "gfx90a:xnack+", "gfx1030") == (2, 1)
    assert slices("gfx90a:xnack+") == (1, 0)


def test_the_hosts_pass_is_not_repeated_when_the_list_changes(user, tmp_path):
    clang, calls = user.toolchain.compilers["HIP"], tmp_path / "calls"
    compiler = write_script(
        tmp_path / "clang++", f"""echo "$*" >> '{calls}'; exec '{clang}' "$@" """
    )

    def host_passes(*names):
        calls.write_text("")
        flags = [*LIGHT, *targets(*names)]
        result = user.compile("k.hip", *flags, cell=str(len(names)), compiler=compiler)
        assert set(map(str, read_binary(result.object).archs)) == set(names)
        return len(re.findall("--offload-host-only.* -c ", calls.read_text()))

    assert host_passes("gfx1030") == 1
    assert host_passes("gfx1030", "gfx908") == 0
    user.write({"k.hip": FILES["k.hip"] + "int added;\n"})
    assert host_passes("gfx1030", "gfx908") == 1


@pytest.mark.parametrize(
    "source",
    [
        FILES["k.hip"],
        "int nothing_for_the_device() { return 1; }",
        FILES["k.hip"] + MANY_SECTIONS,
    ],
    ids=["kernels", "none", "many sections"],
)
def test_the_joined_object_links_to_the_bytes_of_a_plain_one(user, source):
    user.write({"k.hip": source})
    flags = [*LIGHT, "-fPIC", "-cuid=same", *targets("gfx1030", "gfx908")]
    libraries = []
    for cell, enabled in [("sliced", True), ("plain", False)]:
        result = user.compile("k.hip", *flags, cell=cell, enabled=enabled)
        assert not result.warnings
        library = result.object.with_suffix(".so")
        link = [user.toolchain.compilers["CXX"], "-shared", "-s", result.object, "-o", library]
        subprocess.run(link, check=True)
        libraries.append(library.read_bytes())
    assert libraries[0] == libraries[1]


def test_a_header_that_only_device_code_includes_is_tracked(user):
    first = user.compile("k.hip", *LIGHT, *targets("gfx1030"))
    before = first.object.read_bytes()
    assert str(user.root / "include/device.h") in depfile.read(first.depfile)
    user.write({"include/device.h": "#define FACTOR 7\n"})
    second = user.compile("k.hip", *LIGHT, *targets("gfx1030"))
    assert second.slices == (0, 1)
    assert second.object.read_bytes() != before


def test_slices_hit_in_another_checkout_with_another_store(user, tmp_path):
    user.compile("real.cpp", "-x", "hip", *targets("gfx1030", "gfx908"))
    other = User(tmp_path / "deeper" / "second", FILES, ROCM)
    shutil.move(user.home / "compiler-cache", other.home)
    shutil.rmtree(tmp_path / "first")
    assert other.compile("real.cpp", "-x", "hip", *targets("gfx908")).slices == (1, 0)


def test_an_include_folder_counts_only_if_a_header_comes_from_it(user):
    def slices(folder):
        return user.compile("k.hip", *LIGHT, *targets("gfx1030"), "-iquote", folder).slices

    user.write({"a/other.h": "", "b/other.h": "", "c/device.h": "#define FACTOR 5\n"})
    assert [slices(user.root / name) for name in "abc"] == [(0, 1), (1, 0), (0, 1)]


def test_plain_hipcc_is_cached_by_the_targets_in_its_environment(user):
    def counts(names):
        hipcc, env = user.toolchain.cmake["HIP_HIPCC_EXECUTABLE"], {"HCC_AMDGPU_TARGET": names}
        result = user.compile("k.hip", "-nogpuinc", compiler=hipcc, env=env)
        assert set(map(str, read_binary(result.object).archs)) == set(names.split(","))
        return result.counts

    assert list(map(counts, ["gfx908", "gfx908", "gfx908,gfx1030"])) == [(0, 1), (1, 0), (0, 1)]


def test_an_error_in_device_code_is_shown_once_and_not_blamed_on_the_cache(user):
    user.write({"include/device.h": "#define FACTOR nothing\n"})
    result = user.compile("k.hip", *LIGHT, *targets("gfx1030", "gfx908"), code=1)
    assert result.messages.count("undeclared identifier 'nothing'") == 1
    assert not result.warnings


def test_two_objects_of_one_source_get_their_own_unit_ids(user, tmp_path):
    """From ROCm 6.4, the ID names a global symbol, so two that are equal do not link."""
    clang, calls = user.toolchain.compilers["HIP"], tmp_path / "calls"
    compiler = write_script(
        tmp_path / "clang++", f"""echo "$*" >> '{calls}'; exec '{clang}' "$@" """
    )
    with user.cache() as cache:
        line = user.command(cache, "k.hip", [*LIGHT, *targets("gfx1030")], compiler)
        for output in ("one.o", "two.o"):
            argv = [output if word == "a.o" else word for word in line]
            subprocess.run(argv, cwd=user.folder(), env=os.environ | cache.env, check=True)
    assert len(set(re.findall(r"-cuid=\w+", calls.read_text()))) == 2


def test_relocatable_device_code_is_not_cached(user):
    result = user.compile("k.hip", *LIGHT, "-fgpu-rdc", *targets("gfx1030"))
    assert (result.counts, result.slices, result.stats.uncacheable) == ((0, 0), (0, 0), 1)


def test_a_slot_that_comes_free_midway_is_used_and_given_back(user, tmp_path):
    # Each slice waits to meet the other, so one after the other they would fail.
    clang = user.toolchain.compilers["HIP"]
    meeting = tmp_path / "meeting"
    meeting.mkdir()
    compiler = write_script(
        tmp_path / "clang++",
        f"""case "$*" in *device-only*)
            touch '{meeting}'/$$
            for try in $(seq 400); do
                [ $(ls '{meeting}' | wc -l) = 2 ] && exec '{clang}' "$@"; sleep 0.05
            done; exit 1
        esac; exec '{clang}' "$@" """,
    )
    os.mkfifo(tmp_path / "fifo")
    fifo = os.open(tmp_path / "fifo", os.O_RDWR | os.O_NONBLOCK)
    with user.cache() as cache:
        line = user.command(cache, "k.hip", [*LIGHT, *targets("gfx1030", "gfx908")], compiler)
        env = {**os.environ, **cache.env, "MAKEFLAGS": f"--jobserver-auth=fifo:{tmp_path}/fifo"}
        with subprocess.Popen(line, cwd=user.folder(), env=env) as launcher:
            while not any(meeting.iterdir()) and launcher.poll() is None:
                time.sleep(0.02)
            time.sleep(0.3)
            assert len(list(meeting.iterdir())) == 1
            os.write(fifo, b"+")
        assert (launcher.returncode, cache.stats().slice_misses) == (0, 2)
        assert cache.stats().uncacheable == 0
    assert os.read(fifo, 10) == b"+"
    os.close(fifo)
