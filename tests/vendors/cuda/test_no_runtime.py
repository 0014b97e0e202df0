"""Builds that link stubs in place of the math libraries."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpuyard.downloads import all_downloads, named_downloads
from gpuyard.model.workspace import load_workspace
from gpuyard.toolchain.needs import runtime_request, sdk_requests
from gpuyard.vendors.cuda import toolkit

PROJECT = {
    "gpuyard.toml": """
        [backend."cuda-13.2"]
        archs = ["90"]
        [package.a]
        path = "."
        libs = ["curand"]
    """,
    "a.cpp": "#include <curand.h>\nint version() { int v = 0; curandGetVersion(&v); return v; }",
    "m.cpp": "int version();\nint main() { return version() < 10000; }",
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(a CXX)
        find_package(CUDAToolkit REQUIRED)
        add_library(a SHARED a.cpp)
        target_link_libraries(a PRIVATE CUDA::curand)
        add_executable(m m.cpp)
        target_link_libraries(m a)
        install(TARGETS a m)
        enable_testing()
        add_test(NAME version COMMAND m)
        set_tests_properties(version PROPERTIES LABELS host)
    """,
}


def toolkit_rows(repo, version, *, runtime, more=""):
    libs = '["cusolver", "cufft", "curand"]'
    repo.write({"gpuyard.toml": f'[backend."cuda-{version}"]\n[package.a]\nlibs = {libs}\n{more}'})
    workspace = replace(load_workspace(repo.root), runtime=runtime)
    return named_downloads(workspace, [f"cuda-{version}"], compiler=False).sdks[0].sdk.rows


@pytest.mark.parametrize("version", ["12.4", "12.6", "12.8", "13.0", "13.1", "13.2"])
def test_stubs_leave_a_fifth_of_the_download_and_a_mirror_has_them(repo, version):
    lean, whole = (toolkit_rows(repo, version, runtime=each) for each in (False, True))
    assert sum(row.size for row in lean) < sum(row.size for row in whole) / 5
    assert {*lean, *whole} <= set(all_downloads(load_workspace(repo.root)).rows)


def test_a_library_without_stubs_or_of_the_users_own_stays_whole(repo):
    assert toolkit_rows(repo, "13.5", runtime=False) == toolkit_rows(repo, "13.5", runtime=True)
    own = '[[sdk]]\nname = "cuda"\nversion = "13.2"\ncomponent = "cufft"\npath = "cufft.whl"'
    components = {row.component for row in toolkit_rows(repo, "13.2", runtime=False, more=own)}
    assert "cufft" in components and "curand" not in components


def test_a_vendor_that_always_links_stubs_builds_as_with_the_flag(repo, monkeypatch):
    workspace = load_workspace(repo.write(PROJECT))
    backend = workspace.backend("cuda-13.2")

    def prefixes(workspace):
        return sdk_requests(workspace, backend)["cuda"], runtime_request(workspace, backend)

    whole, nothing = prefixes(workspace)
    lean, real = prefixes(replace(workspace, runtime=False))
    assert (nothing, real) == (None, whole) and lean != whole
    monkeypatch.setattr(toolkit, "VENDOR", replace(toolkit.VENDOR, always_stubs=True))
    assert prefixes(workspace) == prefixes(replace(workspace, runtime=False)) == (lean, real)


@pytest.mark.parametrize("words", ["bundle cuda-13.2 --with-libs", "fetch-sdks --tests"])
def test_a_flag_that_needs_the_libraries_is_refused_with_it(repo, cli, words):
    repo.write(PROJECT)
    assert "leaves out" in cli(*words.split(), "--no-runtime", code=2).stderr


@pytest.mark.sdk
def test_what_is_built_with_stubs_runs_with_the_libraries_and_never_without(
    repo, cli, home, tmp_path
):
    repo.write(PROJECT)
    own = tmp_path / "store"
    env = {"GPUYARD_HOME": str(own), "GPUYARD_MIRROR_ARCHIVES": str(home / "archives")}
    cell = ["cuda-13.2", "--no-runtime", "--no-cache", "--json"]

    def run(*argv):
        return subprocess.run(argv, env=os.environ | env, capture_output=True, text=True)

    program = Path(cli("build", *cell, env=env).json["prefix"], "bin/m")
    assert max(file.stat().st_size for file in own.rglob("libcurand*") if file.exists()) < 1 << 20
    assert "libcurand.so.10: cannot open" in run(program).stderr
    assert "skipped 1: --no-runtime left out libcurand.so.10" in cli("test", *cell, env=env).stderr
    bundle = cli("bundle", *cell, env=env).json["path"]
    cmake = PROJECT["CMakeLists.txt"] + "add_custom_target(generate ALL COMMAND m)"
    repo.write({"CMakeLists.txt": cmake})
    called = cli("build", *cell, "--build-type=Debug", env=env, code=5)
    assert "libcurand.so.10 is only a link stub" in called.stderr
    assert "lacks libcurand.so.10" in run(sys.executable, bundle).stderr

    (whole, *_) = cli("fetch-sdks", "--only=cuda-13.2", "--json", env=env).json["sdks"]
    assert run(program).returncode == 0
    assert "1 passed" in run(sys.executable, bundle).stdout
    plan = json.loads(zipfile.ZipFile(bundle).read("manifest.json"))["plan"]
    assert {Path(folder).parent.name for folder in plan["library_path"]} == {
        Path(whole["path"]).name
    }
