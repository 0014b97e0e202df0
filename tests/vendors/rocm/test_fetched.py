"""The real toolkit from the catalog."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.rocm import LAYOUTS, fake_rocm, offload_targets

from gpuyard.errors import ConfigError
from gpuyard.model.archs import resolve_archs
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.workspace import gpuyard_home, load_workspace
from gpuyard.store.assemble import link_or_copy
from gpuyard.store.store import Store
from gpuyard.toolchain.files import environment, write_files
from gpuyard.toolchain.prepare import toolkit_at
from gpuyard.toolchain.programs import cmake_program, ninja_program
from gpuyard.vendors.rocm import archs as amdgpu_archs
from gpuyard.vendors.rocm.toolkit import VENDOR

pytestmark = pytest.mark.sdk

BACKEND = Backend("rocm", os.environ.get("TEST_ROCM_VERSION", "5.7"))
TARGETS = ("gfx90a:xnack+", "gfx90a:xnack-")

SOURCES = {
    "kernel.cpp": """
        #include <hip/hip_runtime.h>
        #include <string>
        __global__ void wave(float* x) { x[threadIdx.x] = sinf(x[0]); }
        extern "C" int runtime_major() {
          int version = 0;
          if (hipRuntimeGetVersion(&version) != hipSuccess) return -1;
          return std::stoi(std::to_string(version).substr(0, 1));
        }
    """,
    "main.c": """
        #include <stdio.h>
        int runtime_major(void);
        int main(void) { printf("%d", runtime_major()); }
    """,
}
PROJECTS = {
    "language": """
        enable_language(HIP)
        set_source_files_properties(kernel.cpp PROPERTIES LANGUAGE HIP)
    """,
    "hipcc": """
        enable_language(CXX)
        if(NOT CMAKE_CXX_COMPILER STREQUAL HIP_HIPCC_EXECUTABLE)
          message(FATAL_ERROR "AMD's libraries refuse ${CMAKE_CXX_COMPILER}")
        endif()
        find_package(hip REQUIRED)
        link_libraries(hip::device)
    """,
}


def run(*command, env=None, cwd=None):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def describe(prefix, *targets):
    archs = resolve_archs("rocm", BACKEND.release, targets or TARGETS, lambda vendor: ())
    return toolkit_at(Cell(BACKEND, archs), prefix, Catalog(), Store(gpuyard_home()))


def on_runtime(toolchain):
    return {"LD_LIBRARY_PATH": str(toolchain.run_dirs[0])}


@pytest.fixture(scope="module")
def stored():
    return Store(gpuyard_home()).fetch([VENDOR.toolkit(BACKEND, [], Catalog())])[0]


@pytest.fixture(scope="module")
def prefix(stored, tmp_path_factory):
    """The toolkit, moved to an awkward path."""
    moved = tmp_path_factory.mktemp("rocm") / "mövéd sdk"
    shutil.copytree(
        stored, moved, symlinks=True, copy_function=lambda a, b: link_or_copy(Path(a), Path(b))
    )
    return moved


@pytest.fixture
def decoy(tmp_path, monkeypatch):
    root = fake_rocm(tmp_path / "decoy")
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CPATH", f"{root}/include")
    monkeypatch.setenv("HIP_PLATFORM", "nvidia")
    for name in ("ROCM_PATH", "HIP_PATH", "HIP_DEVICE_LIB_PATH", "CMAKE_PREFIX_PATH", "hip_ROOT"):
        monkeypatch.setenv(name, str(root))


@pytest.mark.parametrize("way", PROJECTS)
def test_both_cmake_ways_build_what_runs_here_despite_a_decoy(way, prefix, stored, repo, decoy):
    project = f"""
        cmake_minimum_required(VERSION 3.24)
        project(wave C)
        {PROJECTS[way]}
        add_library(kernel SHARED kernel.cpp)
        add_executable(main main.c)
        target_link_libraries(main kernel)
    """
    source = repo.write({**SOURCES, "CMakeLists.txt": project})
    toolchain, build = describe(prefix), source / "build"
    env = environment(toolchain) | ({"CXX": "hipcc"} if way == "hipcc" else {})
    workspace = load_workspace(source, required=False)
    toolchain_file = write_files(workspace, toolchain, source / "home").toolchain_file
    options = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja_program()}", "--toolchain", toolchain_file]
    run(cmake_program(), "-S", source, "-B", build, *options, env=env)
    run(ninja_program(), "-C", build, env=env)

    assert offload_targets(build / "libkernel.so") == set(TARGETS)
    assert "no work to do" in run(ninja_program(), "-C", build, env=env)
    assert str(stored) not in run(ninja_program(), "-C", build, "-t", "deps")
    major = str(BACKEND.release[0])
    running = on_runtime(toolchain)
    assert run(build / "main", env=running) == major
    assert os.fsencode(prefix / "usr") not in (build / "main").read_bytes()
    script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).runtime_major(), end='')"
    assert run(sys.executable, "-c", script, build / "libkernel.so", env=running) == major


def test_hipcc_alone_compiles_c_and_hip_and_links_for_the_cells_targets(prefix, repo):
    source = repo.write(SOURCES)
    (source / "kernel.cpp").rename(source / "my kernel.cpp")
    env = environment(describe(prefix, "gfx1030"))
    run("hipcc", "-Werror", "my kernel.cpp", "main.c", "-o", "main", "-I", ".", env=env, cwd=source)
    assert offload_targets(source / "main") == {"gfx1030"}
    assert run(source / "main", env=on_runtime(describe(prefix))) == str(BACKEND.release[0])


def test_hipcc_takes_the_old_target_flag_over_the_cells_targets(prefix, repo):
    source, env = repo.write(SOURCES), environment(describe(prefix))
    plan = run("hipcc", "-###", "-c", "--amdgpu-target=gfx906", "kernel.cpp", env=env, cwd=source)
    assert set(re.findall(r'"-target-cpu" "(gfx\w+)"', plan)) == {"gfx906"}


def test_hipcc_adds_the_flags_of_its_variable(prefix, repo):
    env = environment(describe(prefix)) | {"HIPCC_COMPILE_FLAGS_APPEND": "-DA=* --cuda-host-only"}
    plan = run("hipcc", "-###", "-c", "kernel.cpp", env=env, cwd=repo.write(SOURCES))
    assert '"A=*"' in plan
    assert "-fcuda-is-device" not in plan


def test_the_compiler_ignores_a_decoy_even_without_the_toolchains_environment(prefix, repo, decoy):
    source = repo.write(SOURCES) / "kernel.cpp"
    env = {name: value for name, value in os.environ.items() if name != "CPATH"}
    plan = run(describe(prefix).compilers["HIP"], "-###", "-x", "hip", source, env=env)
    assert "ockl.bc" in plan
    assert "/decoy" not in plan


@pytest.mark.parametrize("layout", ["classic", "therock"])
def test_an_installed_trees_flags_make_clang_take_its_bitcode(layout, stored, tmp_path, decoy):
    real = describe(stored)
    root = fake_rocm(tmp_path / "opt rocm", layout, version=(*BACKEND.release, 0))
    bitcode = root / LAYOUTS[layout][1]
    shutil.copytree(real.env["HIP_DEVICE_LIB_PATH"], bitcode, dirs_exist_ok=True)
    flags = shlex.split(describe(root).cmake["CMAKE_HIP_FLAGS_INIT"])
    plan = run(real.compilers["HIP"], *flags, "-###", "-c", "-x", "hip", os.devnull)
    assert f'"{bitcode}/ockl.bc"' in plan


def test_the_runtime_replaces_none_of_the_machines_libraries_but_libstdcxx(prefix):
    names = {path.name for path in describe(prefix).run_dirs[0].glob("lib*")}
    assert {name for name in names if not re.match("lib(amd|hip|hsa|roc)", name)} == {
        "libstdc++.so.6"
    }


def test_a_compiler_cache_sees_the_content_and_not_the_place(prefix, stored):
    here, there = describe(prefix), describe(stored)
    assert here.identity == there.identity
    script = Path(here.cmake["HIP_HIPCC_EXECUTABLE"]).read_text()
    assert here.identity.partition(",")[0].split()[-1] in script
    assert str(stored.parent) not in script


def clang_refusals(prefix, targets):
    flags = [f"--offload-arch={target}" for target in targets]
    command = [describe(prefix).compilers["HIP"], "-###", "-c", "-x", "hip", *flags, os.devnull]
    return re.findall(r"error: .*", subprocess.run(command, capture_output=True, text=True).stderr)


def test_the_table_holds_exactly_what_clang_can_compile(stored):
    table = amdgpu_archs.supported(BACKEND.release)
    clang = describe(stored).compilers["C"]
    listed = run(clang, "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus")
    processors = set(re.findall(r"^\s+(gfx[\w-]+)", listed, re.MULTILINE))
    assert processors >= table.keys() - {"amdgcnspirv"}
    assert all(clang_refusals(stored, [name]) for name in processors - table.keys())
    assert not clang_refusals(stored, table)
    for feature in ("sramecc", "xnack"):
        having = [name for name in table if feature in table[name]]
        assert not clang_refusals(stored, [f"{name}:{feature}+" for name in having])
        for name in table.keys() - having:
            assert clang_refusals(stored, [f"{name}:{feature}+"]), name


@pytest.mark.parametrize(
    ("targets", "refused"),
    [
        ("gfx90a gfx90a:xnack-", True),
        ("gfx90a:sramecc+ gfx90a:xnack+", True),
        ("gfx90a:xnack+ gfx90a:xnack-", False),
        ("gfx908 gfx90a:xnack-", False),
        ("gfx90a:sramecc+:xnack- gfx90a:sramecc-:xnack-", False),
    ],
)
def test_conflicts_are_those_that_clang_sees(stored, targets, refused):
    assert bool(clang_refusals(stored, targets.split())) == refused
    if refused:
        with pytest.raises(ConfigError):
            describe(stored, *targets.split())
    else:
        assert ":" not in describe(stored, *targets.split()).cell.name


@pytest.mark.skipif(BACKEND.release < (7,), reason="needs TEST_ROCM_VERSION=7.2")
def test_generic_targets_and_spirv_build_and_pass_the_audit(repo, cli):
    source = "#include <hip/hip_runtime.h>\n__global__ void k(float* x) { *x = sinf(*x); }"
    repo.write(
        {
            "gpuyard.toml": f"""
                [backend."{BACKEND.name}"]
                archs = ["gfx950", "gfx12-generic", "amdgcnspirv"]
                host_compiler = "gcc/14"
                [package.k]
                path = "."
            """,
            "k.hip": source,
            "main.cpp": "int main() {}",
            "CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.25)
                project(k CXX HIP)
                add_library(k SHARED k.hip)
                add_executable(main main.cpp)
                target_link_libraries(main k)
                install(TARGETS k main)
            """,
        }
    )
    done = cli("build", BACKEND.name, "--json")
    assert "lacks" not in done.stderr
    library = Path(done.json["prefix"], "lib/libk.so")
    found = set(
        re.findall(rb"amd-amdhsa--([a-z]+[\w-]*?(?:generic|spirv|950))", library.read_bytes())
    )
    assert found == {b"gfx950", b"gfx12-generic", b"amdgcnspirv"}
