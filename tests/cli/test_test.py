import shutil
import zipfile
from pathlib import Path

import pytest
from support.gpus import fake_gpus, shared_library
from support.plans import Run, read_cases

PROJECT = {
    "gpuyard.toml": """
        [backend.cpu]
        [package.answer]
        libs = ["oracle"]
        test_libs = ["checker"]
        [[sdk]]
        name = "oracle"
        version = "1"
        path = "../oracle"
        [[sdk]]
        name = "checker"
        version = "1"
        path = "../checker"
    """,
    "../checker/checker/__init__.py": "EXPECTED = 42",
    "packages/answer/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(answer C)
        find_library(ORACLE liboracle.so.1 REQUIRED)
        add_library(answer SHARED answer.c)
        target_link_libraries(answer PRIVATE ${ORACLE})
        set_target_properties(answer PROPERTIES SOVERSION 1)
        install(TARGETS answer)
        add_library(reader SHARED reader.c)
        add_executable(check check.c)
        target_link_libraries(check answer reader)
        enable_testing()
        add_test(NAME matches COMMAND check ${CMAKE_CURRENT_SOURCE_DIR}/expected.txt)
    """,
    "packages/answer/answer.c": "int oracle(void); int answer(void) { return oracle(); }",
    "packages/answer/reader.c": """
        #include <stdio.h>
        int first_byte(char *name) { return fgetc(fopen(name, "r")); }
    """,
    "packages/answer/check.c": """
        int answer(void), first_byte(char *);
        int main(int argc, char **argv) { return answer() != first_byte(argv[1]); }
    """,
    "packages/answer/expected.txt": "*",
    "packages/answer/tests/test_answer.py": """
        import ctypes, checker
        def test_answer(gpuyard_prefix):
            library = ctypes.CDLL(str(gpuyard_prefix / "lib/libanswer.so"))
            assert library.answer() == checker.EXPECTED
    """,
}
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.fixture
def project(repo, tmp_path):
    shared_library(tmp_path / "oracle/lib/liboracle.so.1", "int oracle(void) { return 42; }")
    return repo.write(PROJECT)


def test_a_package_passes_here_and_from_bundles_until_it_is_broken(project, repo, cli, tmp_path):
    green = cli("test", "cpu", "--no-cache", "--json", env=QUICK | {"CI": "true"}).json
    assert (green["passed"], green["failed"], green["skipped"]) == (2, 0, 0)
    assert green["loaded"] == {"liboracle.so.1": [str(tmp_path / "oracle/lib/liboracle.so.1")]}
    assert read_cases(project / "build/cpu-release/junit.xml") == {
        "matches": "passed",
        "test_answer.py::test_answer": "passed",
    }
    lean = Path(
        cli("bundle", "cpu", "--no-cache", "--output", "../lean.pyz", "--json").json["path"]
    ).resolve()
    cli(
        "bundle",
        "cpu",
        "--no-cache",
        "--package",
        "answer",
        "--with-libs",
        "--output",
        tmp_path / "full.pyz",
    )
    assert not [name for name in zipfile.ZipFile(lean).namelist() if "liboracle" in name]

    repo.write({"packages/answer/answer.c": "int answer(void) { return 41; }"})
    assert cli("test", "cpu", "--no-cache", "--json", env=QUICK, code=1).json["failed"] == 2

    shutil.rmtree(project)
    (tmp_path / "given").mkdir()
    for sdk in ("oracle", "checker"):
        (tmp_path / sdk).rename(tmp_path / "given" / sdk)
    assert "lacks liboracle.so.1 (for answer)" in Run(lean).stderr
    assert Run(lean, "--libs", tmp_path / "given").counts == (2, 0, 0)
    assert Run(tmp_path / "full.pyz").counts == (2, 0, 0)


def test_bad_flags_are_refused_before_the_build(project, cli):
    assert "positive number" in cli("test", "cpu", "--timeout", "-1", code=2).stderr
    assert "cannot check a cpu" in cli("test", "cpu", "--sanitize", code=2).stderr
    assert "needs sbatch" in cli("test", "cpu", "--slurm", env={"PATH": ""}, code=7).stderr
    assert not (project / "build/cpu-release/prefix").exists()


KERNEL = {
    "gpuyard.toml": '[backend."cuda-13.2"]\n[package.fft]\nlibs = ["cufft", "cusolver"]',
    "packages/fft/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(fft CUDA)
        add_executable(probe probe.cu)
        enable_testing()
        add_test(NAME kernel COMMAND probe)
        add_test(NAME loads COMMAND probe)
        set_tests_properties(loads PROPERTIES LABELS host)
    """,
    "packages/fft/probe.cu": """
        #include <dlfcn.h>
        __global__ void kernel() {}
        int main() { return !dlopen("libcufft.so.12", RTLD_LAZY); }
    """,
}


@pytest.mark.sdk
def test_real_ptx_is_stopped_on_an_older_driver(repo, cli, home, tmp_path, tmp_path_factory):
    repo.write(KERNEL)
    decoys = [shared_library(tmp_path / f"host/libcufft.so.{n}", "int n;") for n in (11, 12)]
    ptx = ("test", "cuda-13.2", "--archs", "compute_90", "--no-cache", "--json")

    old = cli(*ptx, env=fake_gpus(tmp_path_factory, "90", 13000), code=7)
    assert "probe cannot run on Fake 0" in old.stderr
    assert "build machine code for sm_90" in old.stderr

    env = {"CI": "true", "CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": decoys[0].parent}
    without = cli(*ptx, env=env, code=7).json
    assert (without["passed"], without["skipped"]) == (1, 1)
    assert list(without["loaded"]) == ["libcufft.so.12"]
    assert Path(without["loaded"]["libcufft.so.12"][0]).is_relative_to(home)
