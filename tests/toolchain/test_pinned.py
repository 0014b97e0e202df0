"""Builds with the real pinned compilers, on a PATH that holds no tool."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.recipes import header_recipe

from gpuyard.elf.reader import read_linkage
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend
from gpuyard.store.store import Store
from gpuyard.vendors.cuda import hosts, toolkit

pytestmark = pytest.mark.sdk

PROJECT = """
    cmake_minimum_required(VERSION 3.25)
    project(p CXX)
    find_package(Threads REQUIRED)
    add_library(thrower SHARED thrower.cpp)
    add_executable(app app.cpp)
    target_link_libraries(app PRIVATE thrower Threads::Threads)
    install(TARGETS app thrower)
    enable_testing()
    add_test(NAME app COMMAND app)
"""
SOURCES = {
    "thrower.cpp": """
        #include <iostream>
        #include <system_error>
        void fail() { throw std::range_error("caught"); }
        std::error_code missing() { return make_error_code(std::errc::no_such_file_or_directory); }
        void greet() { std::cout << 1.5; }
    """,
    "app.cpp": """
        #include <iostream>
        void fail();
        int main() { try { fail(); } catch (const std::exception& e) { std::cout << e.what(); } }
    """,
}
# GCC 7's ends at GLIBCXX_3.4.24, which is all that glibc 2.28 promises.
OLDEST_LIBSTDCXX = """
[[sdk]]
name = "oldest"
version = "7.5"
sha256 = "dd55cecc089a9e3901f9ad8c9ef968ca95c7fdb045694e1e296ccc5087d94d96"
registry.kind = "conda"
registry.package = "libstdcxx-ng"
registry.file = "linux-64/libstdcxx-ng-7.5.0-h6de172a_20.tar.bz2"
"""


@pytest.fixture
def build(repo, cli, tmp_path):
    def build(keys, *flags, cmake="", code=0, env=None, task="build"):
        config = f"[backend.cpu]\n{keys}"
        repo.write({"gpuyard.toml": config, "CMakeLists.txt": PROJECT + cmake, **SOURCES})
        bare = {"PATH": tmp_path, "CXX": ""}
        return cli(task, "cpu", "--no-cache", "--json", *flags, code=code, env=env or bare)

    return build


@pytest.mark.parametrize(
    ("keys", "glibc"), [("", (2, 28)), ('host_compiler = "clang/22"\nglibc = "2.17"', (2, 17))]
)
def test_binaries_need_only_the_glibc_that_was_asked_for(build, keys, glibc):
    result = build(keys)
    assert result.stderr.count("using the pinned gcc/14") == (not keys)
    assert ("each have their own streams" in result.stderr) == (glibc == (2, 17))
    prefix = Path(result.json["prefix"])
    assert subprocess.check_output([prefix / "bin/app"]) == b"caught"
    for binary in ("bin/app", "lib/libthrower.so"):
        linkage = read_linkage(prefix / binary)
        assert linkage.floors["GLIBC"] <= glibc
        assert linkage.floors.get("GLIBCXX", ()) <= {(2, 17): (), (2, 28): (3, 4, 24)}[glibc]
        assert linkage.runpath and all(entry.startswith("$ORIGIN") for entry in linkage.runpath)
        assert not re.search(rb"/prefixes/|placehold", (prefix / binary).read_bytes())


@pytest.mark.parametrize("keys", ['glibc = "2.28"', 'host_compiler = "clang/22"'])
def test_new_cxx_runs_on_the_oldest_libstdcxx_and_shares_its_state(build, repo, cli, keys):
    repo.write({"modern.cpp": (Path(__file__).parent / "modern.cpp").read_text()})
    modern = """
    add_executable(modern modern.cpp)
    target_compile_features(modern PRIVATE cxx_std_20)
    target_link_libraries(modern PRIVATE thrower)
    install(TARGETS modern)
    """
    program = Path(build(f"{keys}\n{OLDEST_LIBSTDCXX}", cmake=modern).json["prefix"], "bin/modern")
    [oldest] = cli("fetch-sdks", "--only", "oldest", "--json").json["sdks"]
    for env in ({}, {"LD_LIBRARY_PATH": f"{oldest['path']}/lib"}):
        assert subprocess.check_output([program], env=env) == b"before main\n"


def test_the_build_names_the_state_that_a_program_and_its_library_do_not_share(build, repo):
    header = "#include <memory_resource>\nusing namespace std::pmr;\n"
    library = "void *seen() { return get_default_resource(); }"
    program = """void *seen();
        int main() {
          set_default_resource(null_memory_resource());
          return seen() != get_default_resource();
        }"""
    repo.write({"seen.cpp": header + library, "sets.cpp": header + program})
    cmake = """
    add_library(seen SHARED seen.cpp)
    add_executable(sets sets.cpp)
    target_link_libraries(sets seen -s)
    install(TARGETS seen sets)
    """
    result = build('glibc = "2.28"', cmake=cmake)
    assert subprocess.run([Path(result.json["prefix"], "bin/sets")]).returncode == 1
    (warning,) = re.findall("warning: (.*)", result.stderr)
    assert warning.startswith("bin/sets, lib/libseen.so each have their own default std::pmr")
    result = build(warning.rpartition(" set ")[2], cmake=cmake)
    assert "warning" not in result.stderr
    subprocess.check_call([Path(result.json["prefix"], "bin/sets")])


def test_the_prefix_holds_the_compilers_runtimes_while_it_needs_them(build, repo):
    repo.write({"omp.cpp": "#include <omp.h>\nint main() { return !omp_get_max_threads(); }"})
    openmp = """
    find_package(OpenMP REQUIRED)
    add_executable(omp omp.cpp)
    target_link_libraries(omp PRIVATE OpenMP::OpenMP_CXX)
    install(TARGETS omp)
    """
    prefix = Path(build('glibc = "2.28"', cmake=openmp).json["prefix"])
    loaded = subprocess.check_output(["ldd", prefix / "bin/omp"], text=True)
    assert f"{prefix}/bin/../lib/libgomp.so.1" in loaded
    subprocess.check_call([prefix / "bin/omp"])
    build('glibc = "2.28"')
    assert not (prefix / "lib/libgomp.so.1").exists()


def test_the_machines_own_compiler_fails_on_a_floor_that_it_cannot_keep(build):
    for _ in range(2):  # a failed check leaves nothing that passes for up to date
        keys = 'host_compiler = "g++"\nglibc = "2.17"'
        error = build(keys, code=6, env={"CXX": ""}).stderr
        assert "app needs GLIBC_2." in error and "allows GLIBC_2.17" in error


def test_cmake_searches_the_sysroot_and_not_the_machine(build, repo):
    found = "find_path(HEADER stdio.h)\nfind_package(Other QUIET)\n"
    found += 'file(WRITE ${CMAKE_SOURCE_DIR}/found "${HEADER} ${Other_FOUND}")\n'
    repo.write({"other/lib/cmake/Other/OtherConfig.cmake": "", "other/bin/x": ""})
    other = repo.root / "other"
    env = {"PATH": f"{other}/bin:{os.environ['PATH']}", "CMAKE_PREFIX_PATH": other}
    build('glibc = "2.28"', cmake=found, env=env)
    assert (repo.root / "found").read_text().endswith("/sysroot/usr/include 0")


def test_env_and_the_sbom_name_the_pinned_toolchain(repo, cli):
    repo.write({"gpuyard.toml": '[backend.cpu]\nglibc = "2.28"'})
    exported = cli("env", "cpu", "--json").json
    first = Path(exported["env"]["PATH"].split(os.pathsep)[0])
    assert (first / "g++").samefile(exported["env"]["CXX"])
    assert all((first / name).exists() for name in ("cc", "ar", "ld", "make"))
    assert "compiler.version=14" in Path(exported["conan_profile"]).read_text()
    cli("sbom", "cpu", "--output", "sbom.json")
    components = json.loads((repo.root / "sbom.json").read_text())["components"]
    versions = {component["name"]: component.get("version") for component in components}
    assert versions["gcc"] == "14" and versions["sysroot_linux-64"] == "2.28"

    repo.write({"gpuyard.toml": ""})  # those exports do not make it the machine's compiler
    assert cli("env", "cpu", "--json", env=exported["env"]).json["env"]["CXX"].startswith("/usr/")


def test_a_cross_build_has_its_own_conan_profile_and_runs_under_qemu(build, repo, cli):
    repo.write(header_recipe("lib", 'version = "1.0"'))
    keys = 'platforms = ["linux-aarch64"]\nneeds = ["lib"]'
    prefix = Path(build(keys).json["prefix"])
    assert read_linkage(prefix / "bin/app").machine == "aarch64"
    exported = cli("env", "cpu", "--json").json
    assert "arch=armv8" in Path(exported["conan_profile"]).read_text()
    assert "arch=x86_64" in Path(exported["env"]["CONAN_DEFAULT_BUILD_PROFILE"]).read_text()
    assert cli("test", "cpu", "--no-cache", "--json").json["passed"] == 1

    bundle = cli("bundle", "cpu", "--no-cache", "--json").json["path"]
    refused = subprocess.run([sys.executable, bundle], capture_output=True, text=True)
    assert refused.returncode == 7 and "is for linux-aarch64" in refused.stderr
    with zipfile.ZipFile(bundle) as archive:
        assert b"qemu" not in archive.read("manifest.json")
        [ctest] = [name for name in archive.namelist() if name.endswith("bin/ctest")]
        assert read_linkage(Path(archive.extract(ctest, repo.root))).machine == "aarch64"


def test_a_cross_build_refuses_a_module_named_for_this_machines_python(build):
    named = "set_target_properties(thrower PROPERTIES SUFFIX .cpython-311-x86_64-linux-gnu.so)"
    error = build("", "--platform", "linux-aarch64", cmake=named, code=6).stderr
    assert "no linux-aarch64 Python loads it" in error


def test_the_table_of_host_compilers_agrees_with_the_toolkits_headers(repo, home):
    backend = Backend("cuda", os.environ.get("TEST_CUDA_VERSION", "13.2"))
    [root] = Store(home).fetch([toolkit.VENDOR.toolkit(backend, [], Catalog())])
    assert hosts.limits_of_toolkit(root) == hosts.limits_of_release(backend.release)
