"""Programs of a fetched toolkit are ordinary ones, and Debian's runtime loads on an old glibc."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend
from gpuyard.model.workspace import gpuyard_home
from gpuyard.store.store import Store
from gpuyard.vendors.rocm.toolkit import VENDOR

pytestmark = pytest.mark.sdk

VERSION = os.environ.get("TEST_ROCM_VERSION", "5.7")
BACKEND = f"rocm-{VERSION}"
PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(app C CXX)
        find_package(hip REQUIRED)
        find_package(hiprtc REQUIRED)
        add_executable(app main.cpp)
        target_link_libraries(app hip::host hiprtc::hiprtc)
        install(TARGETS app)
        enable_testing()
        add_test(NAME direct COMMAND app)
        add_test(NAME script COMMAND sh -c [["$0"]] $<TARGET_FILE:app>)
        set_tests_properties(direct script PROPERTIES
          LABELS host PASS_REGULAR_EXPRESSION "^app compiled a kernel")
    """,
    # hipRTC runs clang and the linker inside the process, with their files and threads.
    "main.cpp": """
        #include <hip/hip_runtime_api.h>
        #include <hip/hiprtc.h>
        #include <filesystem>
        #include <iostream>
        int main() {
          hiprtcProgram program;
          size_t size = 0;
          int count;
          (void)hipGetDeviceCount(&count);
          const char* target = "--gpu-architecture=gfx1030";
          if (hiprtcCreateProgram(&program, "__global__ void k() {}", "k", 0, nullptr, nullptr) ||
              hiprtcCompileProgram(program, 1, &target) || hiprtcGetCodeSize(program, &size) ||
              size < 1000)
            return 1;
          auto self = std::filesystem::read_symlink("/proc/self/exe").filename();
          std::cout << self.string() << " compiled a kernel";
        }
    """,
}


def configure(repo, glibc):
    config = f'[backend."{BACKEND}"]\narchs = "gfx1030"\nglibc = "{glibc}"'
    repo.write({**PROJECT, "gpuyard.toml": config})


def toolkit(*components):
    request = VENDOR.toolkit(Backend("rocm", VERSION), components, Catalog())
    return Store(gpuyard_home()).fetch([request])[0]


def on_glibc_2_28(prefix, program, *folders, **env):
    """Start a program on the sysroot's own loader and C library, and bind every symbol."""
    (libc,) = prefix.glob("llvm/*/sysroot/lib64/libc-2.28.so")
    loader, path = next(libc.parent.glob("ld-linux*")), ":".join(map(str, [*folders, libc.parent]))
    command = [loader, "--inhibit-cache", "--library-path", path, program]
    done = subprocess.run(command, env={"LD_BIND_NOW": "1", **env}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_tests_start_alike_through_a_script_in_a_bundle_and_on_another_rocm(repo, cli, tmp_path):
    configure(repo, "2.28")
    done = cli("test", BACKEND, "--json").json
    assert done["passed"] == 2
    assert cli("run", BACKEND, "--", "sh", "-c", "app").stdout == "app compiled a kernel"

    other = tmp_path / "opt/rocm/lib"
    other.mkdir(parents=True)
    soname = f"libamdhip64.so.{VERSION[0]}"
    shutil.copy(toolkit() / "lib/runtime" / soname, other)
    done = cli("test", BACKEND, "--json", "--libs", str(other.parent), "--filter", "script").json
    assert (done["passed"], done["loaded"][soname]) == (1, [str(other / soname)])

    cli("bundle", BACKEND, "--with-libs", "--output", str(tmp_path / "tests.pyz"))
    command = [sys.executable, tmp_path / "tests.pyz", "--allow-skip", "--filter", "script"]
    env = {"GPUYARD_HOME": str(tmp_path / "no store"), "PATH": os.defpath, "TMPDIR": str(tmp_path)}
    bundled = subprocess.run(command, env=env, capture_output=True, text=True)
    assert bundled.returncode == 0, bundled.stdout + bundled.stderr
    assert "1 passed" in bundled.stdout + bundled.stderr


def test_an_archive_with_libs_starts_on_the_glibc_that_was_asked_for(repo, cli, tmp_path):
    configure(repo, "2.28")
    cli("dist", BACKEND, "--with-libs", "--output", str(tmp_path / "a.tar.gz"))
    with tarfile.open(tmp_path / "a.tar.gz") as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    (app,) = tmp_path.glob("unpacked/*/bin/app")
    assert (app.parents[1] / "lib/libstdc++.so.6").is_file()
    assert on_glibc_2_28(toolkit(), app, app.parents[1] / "lib").endswith(" compiled a kernel")
    assert subprocess.check_output([app], env={}, text=True) == "app compiled a kernel"


def test_an_archive_whose_libraries_need_a_newer_glibc_is_refused(repo, cli, tmp_path):
    configure(repo, "2.17")
    done = cli("dist", BACKEND, "--with-libs", "--output", str(tmp_path / "a.tar.gz"), code=6)
    assert "needs glibc 2.28" in done.stderr
    assert not (tmp_path / "a.tar.gz").exists()


def test_no_library_of_the_runtime_lacks_a_symbol_on_an_old_glibc():
    prefix = toolkit("libhipfft-dev")
    libraries = {path.resolve() for path in prefix.glob("lib/runtime/lib[ahr]*.so.*")}
    assert len(libraries) >= 5
    for library in libraries:
        tracing = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1"}
        loaded = on_glibc_2_28(prefix, library, prefix / "lib/runtime", **tracing)
        paths = [line.split(" => ")[1] for line in loaded.splitlines() if " => " in line]
        assert all(Path(path).is_relative_to(prefix) for path in paths), loaded
