"""A fetched toolkit serves what a CMake project would find in an installed one."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.projects import library

from gpuyard.model.catalog import Catalog
from gpuyard.model.libraries import providers_of_missing
from gpuyard.toolchain.programs import cmake_program
from gpuyard.vendors.cuda.libraries import LIBRARIES

# TEST_CUDA_LIBS=all takes every component of TEST_CUDA_VERSION, which is gigabytes.
VERSION = os.environ.get("TEST_CUDA_VERSION", "13.2")
SMALL = ["cuda-driver", "nvml", "cupti", "cufile", "nvfatbin", "nvjpeg", "nvtx", "cuxxfilt"]
ALWAYS = {"toolkit", "cudart", "cudart_static", "cudart_static_deps", "culibos", "bin2c", "nvtx3"}
GONE = {"nvgraph", "nvgraph_static", "nppicom", "nppicom_static"}  # since CUDA 11
# NVIDIA's own toolkit has these only in some versions.
SOMETIMES = {"nvToolsExt", "nvtx3_interop", "nvml_static", "cufft_static_nocallback"}

# Every search succeeds, so the module defines all the targets that it knows.
LIST_TARGETS = """
cmake_minimum_required(VERSION 3.25)
project(p CXX)
function(find_library name)
  set(${name} /lib.so PARENT_SCOPE)
endfunction()
set(CUDAToolkit_CUPTI_INCLUDE_DIR /)
find_package(CUDAToolkit REQUIRED)
get_directory_property(targets IMPORTED_TARGETS)
file(WRITE targets "${targets}")
"""


def config(*libs, version="13.2", more=""):
    return f'[backend."cuda-{version}"]\narchs = ["90"]\n[package.a]\nlibs = {list(libs)}\n{more}'


@pytest.mark.sdk
def test_every_target_of_findcudatoolkit_has_a_name_in_libs(repo, cli):
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": LIST_TARGETS})
    toolchain = cli("env", "cuda-13.2", "--archs=90", "--json").json["toolchain_file"]
    command = [cmake_program(), "-S.", "-Bb", "--toolchain", toolchain]
    subprocess.run(command, cwd=repo.root, check=True, capture_output=True)
    targets = set(re.findall(r"CUDA::(\w+)", (repo.root / "targets").read_text()))
    assert len(targets) > 70
    named = {target for one in LIBRARIES.values() for target in one.targets}
    assert targets - named - ALWAYS == GONE & targets


@pytest.mark.sdk
def test_each_named_component_brings_its_targets_and_headers(repo, cli):
    served = {row.component for row in Catalog().resolve("cuda", VERSION).rows}
    wanted = LIBRARIES if os.environ.get("TEST_CUDA_LIBS") == "all" else SMALL
    libs = [name for name in wanted if name in served]
    targets = {t for name in libs for t in LIBRARIES[name].targets} - {"cuda", "nvidia-ml"}
    headers = filter(None, (LIBRARIES[name].header for name in libs))
    cmake = f"""
        find_package(CUDAToolkit REQUIRED)
        foreach(name {" ".join(sorted(targets - SOMETIMES))})
          target_link_libraries(a PRIVATE CUDA::${{name}})
          get_target_property(file CUDA::${{name}} IMPORTED_LOCATION)
          get_target_property(stub CUDA::${{name}} IMPORTED_IMPLIB)
          string(FIND "${{file}}${{stub}}" "${{CUDAToolkit_ROOT}}" at)
          if(at EQUAL -1)
            message(SEND_ERROR "${{name}} is the machine's: ${{file}}")
          endif()
        endforeach()
    """
    source = "".join(f"#include <{header}>\n" for header in headers)
    files = library("a", source=source, cmake=cmake)
    repo.write({"gpuyard.toml": config(*libs, version=VERSION), **files})
    cli("build", f"cuda-{VERSION}")


@pytest.mark.sdk
def test_cccls_configs_and_device_lto_work(repo, cli):
    cmake = """
        foreach(name CCCL Thrust CUB libcudacxx)
          find_package(${name} CONFIG REQUIRED)
        endforeach()
        target_sources(a PRIVATE twice.cu)
        target_link_libraries(a PRIVATE CCCL::CCCL)
        set_target_properties(a PROPERTIES
          CUDA_SEPARABLE_COMPILATION ON INTERPROCEDURAL_OPTIMIZATION ON)
    """
    source = "__device__ int twice(int);\n__global__ void a(int* x) { *x = twice(*x); }"
    files = library("a", language="CUDA", source=source, cmake=cmake)
    files["packages/a/twice.cu"] = "__device__ int twice(int x) { return 2 * x; }"
    repo.write({"gpuyard.toml": config(version=VERSION), **files})
    [artifact] = cli("build", f"cuda-{VERSION}", "--json").json["artifacts"]
    assert "sm_90" in artifact["archs"]


@pytest.mark.sdk
def test_a_program_links_to_another_packages_use_of_the_driver(repo, cli):
    source = "#include <cuda.h>\n#include <nvml.h>\nint a() { return +cuInit(0) + nvmlInit(); }"
    uses = (
        "find_package(CUDAToolkit)\ntarget_link_libraries(a PRIVATE CUDA::cuda_driver CUDA::nvml)"
    )
    program = "find_package(a)\nadd_executable(m m.cpp)\ntarget_link_libraries(m a)\n"
    repo.write(
        {
            "gpuyard.toml": config("cuda-driver", "nvml", more='[package.b]\nneeds = ["a"]'),
            **library("a", source=source, cmake=f"{uses}\ninstall(FILES a.cpp TYPE INCLUDE)"),
            **library("b", cmake=f"{program}install(TARGETS m)"),
            "packages/b/m.cpp": "int a();\nint main() { return a(); }",
        }
    )
    cli("build", "cuda-13.2")
    for name in ("bin/m", "lib/liba.so"):
        (file,) = repo.root.glob(f"build/*/prefix/{name}")
        assert b"/stubs" not in Path(file).read_bytes()


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("source", "cmake", "name"),
    [
        ("#include <nppi.h>", "", "npp"),
        ("int a;", "find_package(CUDAToolkit)\ntarget_link_libraries(a CUDA::nvjpeg)", "nvjpeg"),
    ],
    ids=["header", "target"],
)
def test_a_failed_build_names_what_to_add_to_libs(repo, cli, source, cmake, name):
    repo.write({"gpuyard.toml": config(), **library("a", source=source, cmake=cmake)})
    assert f'add "{name}" to the package' in cli("build", "cuda-13.2", code=5).stderr


@pytest.mark.parametrize(
    ("output", "name"),
    [
        ("a.cu:1:10: fatal error: cublasLt.h: No such file or directory", "cublas"),
        ("a.cpp:1:10: fatal error: 'nvml.h' file not found", "nvml"),
        ("links to:\n\n    CUDA::curand_static\n\n  but the target was not", "curand-static"),
        ("ld: cannot find -lnvidia-ml: No such file or directory", "nvml"),
        ("ld.lld: error: unable to find library -lcuda", "cuda-driver"),
        ("/bin/sh: 1: cuobjdump: not found", "cuobjdump"),
        ('a package configuration file provided by "cudnn" with', "cudnn"),
        ("a.cpp:1:10: fatal error: fmt/core.h: No such file or directory", None),
    ],
)
def test_what_the_tools_miss_is_traced_to_its_component(output, name):
    assert list(providers_of_missing(output, "cuda").values()) == ([name] if name else [])


def test_a_component_that_a_version_lacks_names_those_that_have_it(repo, cli):
    repo.write({"gpuyard.toml": config("curand-static"), **library("a")})
    assert "have it: 12.8, 13.1" in cli("build", "cuda-13.2", "--offline", code=2).stderr
