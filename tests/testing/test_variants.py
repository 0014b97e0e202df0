"""Variants, built and run with real compilers. One project serves several assertions."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.plans import read_cases
from support.recipes import origins

pytestmark = pytest.mark.slow

RECIPE = {
    "third_party/dep/conanfile.py": """
        from conan import ConanFile
        from conan.tools.cmake import CMake, cmake_layout

        class Dep(ConanFile):
            name, version = "dep", "1.0"
            settings = "os", "arch", "compiler", "build_type"
            exports_sources = "CMakeLists.txt", "dep.c"
            generators = "CMakeToolchain"

            def layout(self):
                cmake_layout(self)

            def build(self):
                CMake(self).configure()
                CMake(self).build()

            def package(self):
                CMake(self).install()
    """,
    "third_party/dep/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(dep C)
        add_library(dep SHARED dep.c)
        install(TARGETS dep)
    """,
    "third_party/dep/dep.c": """
        #include <stdlib.h>
        #ifndef VALUE
        #define VALUE 1
        #endif
        int dep_value(void) { return VALUE; }
        int dep_read(int at) {
          int* volatile four = calloc(4, sizeof(int));
          int value = four[at];
          free(four);
          return value;
        }
    """,
}
READ = """
extern "C" int NAME(int at) {
  int* volatile four = new int[4]();
  int value = four[at];
  delete[] four;
  return value;
}
"""
MAIN = """
#include <stdlib.h>
int NAME(int);
int main(int argc, char** argv) { NAME(atoi(argv[1])); return 0; }
"""
OVERFLOWS = {
    "a/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(a C CXX)
        add_library(a SHARED a.cpp)
        install(TARGETS a)
        add_executable(reader main.c)
        target_link_libraries(reader a)
        add_custom_target(by_make ALL make -f "${CMAKE_SOURCE_DIR}/Makefile" made)
        configure_file(made.c made.c COPYONLY)
        enable_testing()
        add_test(NAME inside COMMAND reader 3)
        add_test(NAME outside COMMAND reader 4)
        set_tests_properties(outside PROPERTIES WILL_FAIL ON)
        add_test(NAME made COMMAND "${CMAKE_BINARY_DIR}/made")
        add_test(NAME script COMMAND "${Python_EXECUTABLE}" -c
          "import ctypes; ctypes.CDLL('liba.so').a_read(3)")
    """,
    "a/Makefile": "made: made.c\n",
    "a/made.c": """
        #include <stdlib.h>
        int main(void) { char* volatile one = malloc(1); one[1] = 0; return 0; }
    """,
    "a/a.cpp": READ.replace("NAME", "a_read")
    + 'extern "C" int a_catch() { try { throw 7; } catch (int seven) { return seven; } }',
    "a/main.c": MAIN.replace("NAME", "a_read"),
    "a/tests/test_a.py": """
        from ctypes import CDLL

        def test_inside():
            assert CDLL("liba.so").a_read(3) == CDLL("libdep.so").dep_read(3) == 0
            assert CDLL("liba.so").a_catch() == 7

        def test_package():
            CDLL("liba.so").a_read(4)

        def test_recipe():
            CDLL("libdep.so").dep_read(4)
    """,
}
PINNED = 'glibc = "2.28"'
COMPILERS = [
    pytest.param("", id="machine"),
    pytest.param(PINNED, id="pinned", marks=pytest.mark.sdk),
]
PACKAGE = '\n[package.a]\npath = "a"\n'


@pytest.fixture(autouse=True)
def _plain_pytest(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def program(source, file="a.cpp", languages="CXX"):
    """A package whose one test runs `source`."""
    return {
        f"a/{file}": source,
        "a/CMakeLists.txt": f"""
            cmake_minimum_required(VERSION 3.25)
            project(a {languages})
            add_executable(a {file})
            enable_testing()
            add_test(NAME a COMMAND a)
            set_tests_properties(a PROPERTIES LABELS host)
        """,
    }


def outcomes(junit):
    """By each test's last name: "passed", or the sanitizer's kind of finding."""
    cases = read_cases(junit).items()
    return {name.split("::")[-1]: text.split("Sanitizer: ")[-1].split()[0] for name, text in cases}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_asan_finds_overflows_in_packages_sub_builds_and_recipes(repo, cli, tmp_path, compiler):
    config = f"[backend.cpu]\n{compiler}{PACKAGE}"
    config += 'needs = ["dep"]\noptions = { CMAKE_CXX_FLAGS = "-Wall" }\n'
    repo.write({"gpuyard.toml": config, **RECIPE, **OVERFLOWS})
    asan, env = ("cpu", "--variant", "asan"), {"CFLAGS": "-O0"}
    failed = cli("test", *asan, env=env, code=1)
    expected = dict.fromkeys(["inside", "script", "test_inside"], "passed")
    expected |= dict.fromkeys(
        ["outside", "made", "test_package", "test_recipe"], "heap-buffer-overflow"
    )
    assert outcomes(repo.root / "build/cpu-release-asan/junit.xml") == expected
    for line in ("ERROR: AddressSanitizer", "in dep_read", "a.cpp:3", "allocated by thread"):
        assert line in failed.stderr

    load = "import ctypes, os; ctypes.CDLL(os.environ['GPUYARD_PREFIX'] + '/lib/liba.so')"
    load += "; print(os.environ['ASAN_OPTIONS'])"
    ran = cli("run", *asan, "--", sys.executable, "-c", load, env=env)
    assert "protect_shadow_gap=0" in ran.stdout

    bundle = tmp_path / "tests.pyz"
    cli("bundle", *asan, "--output", bundle, env=env)
    assert any("prefix/lib/libasan.so" in name for name in zipfile.ZipFile(bundle).namelist())
    shutil.rmtree(repo.root / "build")
    argv = [sys.executable, bundle, "--junit", tmp_path / "junit.xml"]
    elsewhere = os.environ | {"GPUYARD_HOME": str(tmp_path / "empty")}
    subprocess.run(argv, env=elsewhere, capture_output=True, check=False)
    assert outcomes(tmp_path / "junit.xml") == expected


@pytest.mark.parametrize(
    ("variant", "source", "finding"),
    [
        (
            "ubsan",
            "int main(int argc, char**) { volatile int sum = argc + 2147483647; }",
            "signed integer overflow",
        ),
        (
            "tsan",
            """
            #include <pthread.h>
            #include <unistd.h>
            volatile int shared;
            void* write(void*) { shared = 1; return nullptr; }
            int main() {
              pthread_t other;
              pthread_create(&other, nullptr, write, nullptr);
              for (int i = 0; i < 100; i++, usleep(1000)) shared = 2;
              pthread_join(other, nullptr);
            }
            """,
            "ThreadSanitizer: data race",
        ),
    ],
    ids=["ubsan", "tsan"],
)
def test_a_finding_fails_a_test_that_passes_in_the_plain_cell(repo, cli, variant, source, finding):
    repo.write({"gpuyard.toml": f"[backend.cpu]{PACKAGE}", **program(source)})
    assert finding in cli("test", "cpu", "--variant", variant, code=1).stderr
    # A shell that has the variant's exports does not bring its flags to another cell.
    exports = cli("env", "cpu", "--variant", variant, "--json").json["env"]
    assert "-fsanitize=" in exports["CXXFLAGS"]
    cli("test", "cpu", env=exports)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_coverage_counts_one_run_and_sources_that_never_ran(repo, cli, compiler):
    files = program("int main(int argc, char**) {\n  if (argc > 1)\n    return 0;\n  return 0;\n}")
    files["a/CMakeLists.txt"] += "add_test(NAME other COMMAND a x)\nadd_library(idle idle.cpp)"
    files["a/idle.cpp"] = "int idle() { return 1; }"
    repo.write({"gpuyard.toml": f"[backend.cpu]\n{compiler}{PACKAGE}", **files})

    def lines_run(*flags):
        done = cli("test", "cpu", "--variant", "coverage", "--json", *flags)
        [report] = done.json["coverage"]
        assert report["report"] in done.stderr
        assert "a.cpp" in Path(report["report"]).read_text()
        summary = json.loads(Path(report["report"]).with_name("summary.json").read_text())
        return {it["filename"]: (it["line_covered"], it["line_total"]) for it in summary["files"]}

    assert lines_run() == {"a/a.cpp": (4, 4), "a/idle.cpp": (0, 1)}
    cli("run", "cpu", "--variant", "coverage", "--", "a")
    (repo.root / "a/idle.cpp").rename(repo.root / "a/moved.cpp")
    repo.write({"a/CMakeLists.txt": files["a/CMakeLists.txt"].replace("idle.cpp", "moved.cpp")})
    assert lines_run("--filter", "other") == {"a/a.cpp": (3, 4), "a/moved.cpp": (0, 1)}


def test_a_compiler_without_the_runtime_is_refused(repo, cli, tmp_path):
    compiler = tmp_path / "bare-g++"
    compiler.write_text(
        '#!/bin/sh\ncase $1 in -print-file-name=*) echo "${1#*=}" ;; *) exec g++ "$@" ;; esac\n'
    )
    compiler.chmod(0o755)
    config = f'[backend.cpu]{PACKAGE}[variant.asan]\nhost_compiler = "{compiler}"\n'
    repo.write({"gpuyard.toml": config, **program("int main() {}")})
    refused = cli("build", "cpu", "--variant", "asan", code=None)
    assert refused.returncode
    assert "has no libasan.so, which -fsanitize=address needs" in refused.stderr


def test_flags_of_the_environment_and_of_a_variant_get_their_own_recipe_binaries(repo, cli):
    config = '[backend.cpu]\nneeds = ["dep"]\n[variant.three]\nflags = ["-DVALUE=3"]\n'
    repo.write({"gpuyard.toml": config, **RECIPE})

    def value(*flags, **env):
        built = cli("build", "cpu", "--json", *flags, env=env)
        library = Path(built.json["prefix"], "lib/libdep.so")
        code = f"import ctypes, sys; sys.exit(ctypes.CDLL({str(library)!r}).dep_value())"
        done = subprocess.run([sys.executable, "-c", code], check=False)
        return done.returncode, built.json["cells"][0]["variant"], origins(built)["dep"]

    assert value(CFLAGS="-DVALUE=2") == (2, None, "built")
    assert value() == (1, None, "built")
    assert value("--variant", "three") == (3, "three", "built")


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("backend", "table", "file", "language", "header"),
    [
        ("cuda-13.2", f'archs = ["90"]\n{PINNED}', "a.cu", "CUDA", ""),
        ("rocm-5.7", 'archs = ["gfx1030"]', "a.hip", "HIP", "#include <hip/hip_runtime.h>\n"),
    ],
    ids=["cuda", "rocm"],
)
def test_the_host_half_of_device_code_is_instrumented(
    repo, cli, backend, table, file, language, header
):
    source = header + "__global__ void kernel(int* x) { *x = 1; }" + READ.replace("NAME", "a_read")
    source += "int main() { a_read(AT); return 0; }\n"
    config = f'[backend."{backend}"]\n{table}{PACKAGE}'
    config += '[variant.both]\nflags = ["-fsanitize=address,undefined", "-DAT=4", "-Wl,-z,now"]\n'
    repo.write({"gpuyard.toml": config, **program(source, file, f"CXX {language}")})
    failed = cli("test", backend, "--variant", "both", code=1)
    assert "Sanitizer: " in failed.stderr
    assert "in a_read" in failed.stderr


@pytest.mark.sdk
def test_a_wheel_is_instrumented_and_leaves_the_runtime_out(repo, cli):
    setup = "import setuptools as s; s.setup(name='a', ext_modules=[s.Extension('a', ['a.cpp'])])"
    files = {"a/setup.py": setup, "a/a.cpp": READ.replace("NAME", "a_read")}
    repo.write({"gpuyard.toml": f"[backend.cpu]\n{PINNED}{PACKAGE}", **files})
    cli("wheel", "cpu", "--variant", "asan")
    [wheel] = map(zipfile.ZipFile, repo.root.glob("dist/cpu-release-asan/*.whl"))
    [module] = [name for name in wheel.namelist() if ".so" in name]
    assert b"__asan_report_load4" in wheel.read(module)
