"""A build sees the variables that are listed, and every cache knows their values."""

import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.execution.hidden import named_variables

START = "cmake_minimum_required(VERSION 3.25)\nproject(app {})\n"
PROGRAM = """
add_executable(app {})
target_include_directories(app SYSTEM PRIVATE own)
install(TARGETS app)
"""
# Each step writes what it sees.
STEPS = """
execute_process(COMMAND env OUTPUT_FILE ${CMAKE_BINARY_DIR}/configure.env)
add_custom_target(show ALL COMMAND env > build.env)
install(CODE [[execute_process(COMMAND env OUTPUT_FILE install.env)]])
"""
SECRETS = {"https_proxy": "http://me:hunter2@127.0.0.1:1", "CONAN_PASSWORD": "hunter2"}


def variables(file):
    return dict(line.partition("=")[::2] for line in file.read_text().splitlines())


def seen(repo, package, step):
    [file] = (repo.root / "build/cpu-release").glob(f"packages/{package}/{step}.env")
    return variables(file)


def showing(package, more=""):
    steps = STEPS.replace("install.env", f"packages/{package}/install.env")
    return {f"packages/{package}/CMakeLists.txt": START.format("NONE") + steps + more}


def hostile(other):
    """Variables that GCC, binutils, nvcc, clang, CMake or Ninja read."""
    searched = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"]
    searched += ["LD_LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "CMAKE_PREFIX_PATH"]
    searched += ["CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH", "HIP_DEVICE_LIB_PATH"]
    flags = ["INCLUDES", "SYSTEM_INCLUDES", "NVCC_PREPEND_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND"]
    return {
        **dict.fromkeys([*searched, "DESTDIR"], str(other)),
        **dict.fromkeys(flags, f"-I{other}"),
        **dict.fromkeys(["PTXAS_FLAGS", "OCG_FLAGS", "NVVM_FLAGS", "CUDAFE_FLAGS"], "-O0"),
        **{"NVCC_APPEND_FLAGS": "-G", "CCC_OVERRIDE_OPTIONS": "+-O0", "LIBRARIES": "-lnone"},
        **{"CUDAARCHS": "75", "HCC_AMDGPU_TARGET": "gfx906", "HIP_PLATFORM": "nvidia"},
        **{"GNUTARGET": "binary", "LDEMULATION": "none", "GCC_COMPARE_DEBUG": "-none"},
        **{"CMAKE_CXX_COMPILER_LAUNCHER": "false", "CMAKE_CXX_LINKER_LAUNCHER": "false"},
        **{"CMAKE_INSTALL_MODE": "SYMLINK", "CMAKE_GENERATOR": "None", "MAKEFLAGS": "-n"},
        **{"SOURCE_DATE_EPOCH": "86400", "TZ": "Asia/Tokyo", "LC_ALL": "C"},
    }


@pytest.mark.parametrize(
    ("cell", "language", "source", "potent"),
    [
        (["cpu"], "CXX", "main.cpp", "CPATH"),
        pytest.param(
            ["cuda-13.2", "--archs=80"], "CUDA", "main.cu", "INCLUDES", marks=pytest.mark.sdk
        ),
        pytest.param(
            ["rocm-5.7", "--archs=gfx90a"], "HIP", "main.hip", "CPATH", marks=pytest.mark.sdk
        ),
    ],
    ids=["gcc", "nvcc", "hip"],
)
@pytest.mark.slow
def test_no_unlisted_variable_changes_a_byte(repo, home, tmp_path, cell, language, source, potent):
    # HIP's pinned toolchain may read only the checkout, whose name nvcc's INCLUDES cannot spell.
    (other := (repo.root if language == "HIP" else tmp_path) / "other").mkdir()
    (other / "v.h").write_text("#define V 2")
    kernel = "__attribute__((global)) void k(int *p) { *p = V; }\n" * (language != "CXX")
    # nvcc names a temporary file in the symbol table, and the build id covers that table.
    link = "target_link_options(app PRIVATE -s LINKER:--build-id=none)"
    cmake = START.format(language) + PROGRAM.format(source) + link
    main = f"#include <v.h>\n{kernel}const char *time_ = __TIMESTAMP__;\nint main() {{ return V; }}"
    if language == "HIP":
        main = f"#include <hip/hip_runtime_api.h>\n{main}"
    repo.write({"CMakeLists.txt": cmake, source: main, "own/v.h": "#define V 1"})
    empty = {"PATH": os.environ["PATH"], "GPUYARD_HOME": str(home)}

    def build(env, passed=()):
        repo.write({"gpuyard.toml": f"[build]\npass_env = {list(passed)}"})
        shutil.rmtree(repo.root / "build", ignore_errors=True)
        argv = [sys.executable, "-m", "gpuyard", "build", *cell, "--no-cache"]
        done = subprocess.run(argv, cwd=repo.root, env=empty | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        [program] = repo.root.glob("build/*/prefix/bin/app")
        return program.is_symlink(), program.read_bytes()

    plain = build({})
    assert build(hostile(other)) == plain
    assert build(hostile(other), [potent]) != plain


def test_each_step_gets_only_the_listed_variables(repo, cli):
    config = '[build]\npass_env = ["MY_*"]\n[package.a]\nenv = { MY_B = "own", N = 4 }\n[package.b]'
    repo.write({"gpuyard.toml": config, **showing("a"), **showing("b")})
    given = {"MY_A": "a", "MY_B": "b", "CXXFLAGS": "-O1"}
    cli("build", "cpu", "--no-cache", env={**given, **SECRETS, "STRAY": "hunter2"})
    for step in ("configure", "build", "install"):
        a, b = seen(repo, "a", step), seen(repo, "b", step)
        assert a.items() >= (given | {"MY_B": "own", "N": "4"}).items()
        assert b.items() >= given.items()
        assert "N" not in b
        assert "hunter2" not in f"{a}{b}"


@pytest.mark.sdk
def test_no_step_gets_the_password_of_the_remote_cache(repo, cli):
    repo.write({"gpuyard.toml": "[package.a]", **showing("a")})
    cli("build", "cpu", env={"GPUYARD_CACHE_REMOTE": "redis://me:hunter2@127.0.0.1:1"})
    given = seen(repo, "a", "build")
    assert given["_GPUYARD_CACHE_FOLDER"]  # the cache is on
    assert "hunter2" not in str(given)


def test_a_package_that_downloads_gets_the_proxy_for_that_step(repo, cli):
    module = 'if(FALSE)\nfile(DOWNLOAD "http://127.0.0.1:1/x" x)\nendif()'
    repo.write({"gpuyard.toml": "[package.a]", "cmake/get.cmake": module})
    repo.write(showing("a", "include(../../cmake/get.cmake)"))
    cli("build", "cpu", "--no-cache", env=SECRETS)
    assert seen(repo, "a", "configure")["https_proxy"] == SECRETS["https_proxy"]
    assert "CONAN_PASSWORD" not in seen(repo, "a", "configure")
    assert "https_proxy" not in seen(repo, "a", "build")
    again = cli("build", "cpu", "--no-cache", "--explain", env={"https_proxy": "other"})
    assert "a is built again" in again.stderr  # for its custom target, and not from clean


def test_a_recipe_gets_the_proxy_only_for_its_sources_and_an_id_for_each_value(repo, cli, tmp_path):
    recipe = f"""
        from conan import ConanFile

        class Recipe(ConanFile):
            name, version = "lib", "1.0"
            settings = "os", "arch", "compiler", "build_type"

            def source(self):
                self.run("env > {tmp_path}/source.env")

            def build(self):
                self.run("env > {tmp_path}/build.env")

            def package(self):
                self.run(f"echo $MY_V > '{{self.package_folder}}/value'")
    """
    config = '[backend.cpu]\nneeds = ["lib"]\n[build]\npass_env = ["MY_V"]'
    repo.write({"gpuyard.toml": config, "third_party/lib/conanfile.py": recipe})
    for value in "12":
        cli("build", "cpu", "--no-cache", env=SECRETS | {"MY_V": value, "STRAY": "hunter2"})
        assert variables(tmp_path / "build.env")["MY_V"] == value
    assert "hunter2" not in (tmp_path / "build.env").read_text()
    leaked = [name for name, it in variables(tmp_path / "source.env").items() if "hunter2" in it]
    assert leaked == ["https_proxy"]


@pytest.mark.sdk  # for ccache
def test_cached_objects_and_findings_follow_a_passed_variable(repo, cli, tmp_path):
    """The compiler reads MY_V, which neither ccache nor CMake knows of."""
    compiler = tmp_path / "g++"
    compiler.write_text('#!/bin/sh\nexec g++ -DV="${MY_V:-0}" -std=c++1"${MY_V:-1}" "$@"\n')
    compiler.chmod(0o755)
    config = f'[backend.cpu]\nhost_compiler = "{compiler}"\n[build]\npass_env = ["MY_V"]'
    found = 'file(WRITE ${CMAKE_BINARY_DIR}/found "${CMAKE_CXX_STANDARD_COMPUTED_DEFAULT}")'
    cmake = START.format("CXX") + PROGRAM.format("main.cpp") + found
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": cmake})
    repo.write({"main.cpp": "int main() { return V; }"})

    def build(value):
        built = cli("build", "cpu", "--json", env={"MY_V": value}).json
        [found] = repo.root.glob("build/*/packages/*/found")
        return subprocess.run([built["artifacts"][0]["path"]]).returncode, found.read_text()

    assert [build(4), build(7)] == [(4, "14"), (7, "17")]


def test_a_hidden_variable_that_the_build_files_name_gets_one_line(repo, cli):
    cmake = START.format("NONE") + "find_path(FOO foo.h HINTS ENV FOO_HOME {})"
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": cmake.format("REQUIRED"), "foo/foo.h": ""})
    env = {"FOO_HOME": repo.root / "foo", "UNNAMED": "1"}
    line = "project: FOO_HOME is set, but hidden from the build: to use it, add it to pass_env"
    assert cli("build", "cpu", "--no-cache", env=env, code=5).stderr.count(line) == 1
    repo.write({"CMakeLists.txt": cmake.format("")})
    assert cli("build", "cpu", "--no-cache", env=env).stderr.count(line) == 1
    repo.write({"gpuyard.toml": '[build]\npass_env = ["FOO_HOME"]'})
    repo.write({"CMakeLists.txt": cmake.format("REQUIRED")})
    assert "hidden" not in cli("build", "cpu", "--no-cache", env=env).stderr


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('if(DEFINED ENV{A})\nset(B "$ENV{B}")', ["A", "B"]),
        ("set(ENV{A} 1)\n# $ENV{B}", []),
        ("find_package(Foo)", ["FOO_ROOT", "Foo_DIR", "Foo_ROOT"]),
        ("os.environ.get('A') or os.getenv(\"B\") or os.environ['C']", ["A", "B", "C"]),
    ],
)
def test_the_ways_to_read_a_variable_are_recognised(text, names):
    assert named_variables(text) == names


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('[build]\npass_env = ["A=1"]', '"A=1" is not the name of a variable'),
        ('[package.a]\nenv = { "A B" = "1" }', '"A B" cannot be an environment variable'),
        ('[package.a]\nenv.CXX = "clang++"', "gpuyard sets CXX"),
    ],
)
def test_a_variable_that_cannot_be_given_is_refused(repo, cli, config, cause):
    repo.write({"gpuyard.toml": config, **showing("a")})
    assert cause in cli("build", "cpu", "--no-cache", code=2).stderr
