"""The real clangd reads each source with the command that a build left for it."""

import re
import shutil
import subprocess

import pytest

CMAKE = r"""
    cmake_minimum_required(VERSION 3.25)
    project(p CXX %(language)s)
    add_library(k STATIC k.cu host.cpp)
    set_source_files_properties(k.cu PROPERTIES LANGUAGE %(language)s)
    target_include_directories(k PRIVATE "my include")
    target_compile_definitions(k PRIVATE "TEXT=\"a b\"")
    target_compile_options(k PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;-Xcompiler=-g,-DHOST>")
"""
KERNEL = """
    #include <vector>
    #include "only.h"
    #ifdef __HIP__
    #include <hip/hip_runtime.h>
    #elif defined(HOST)
    #include <cuda/std/string_view>
    #else
    #error
    #endif
    __global__ void k(float *p) { __syncthreads(); atomicAdd(p, sinf(threadIdx.x) + TEXT[0]); }
    void run(std::vector<float> v) { k<<<1, 1>>>(v.data()); }
"""


def errors(repo, name):
    command = ["clangd", f"--check={name}", "--check-locations=false"]
    done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
    assert "Compile command from CDB" in done.stderr
    return re.findall(r"^E\[.*?\] (.*)", done.stderr, re.MULTILINE)


@pytest.mark.sdk
@pytest.mark.skipif(not shutil.which("clangd"), reason="clangd is not on PATH")
@pytest.mark.parametrize(
    ("backend", "settings", "language"),
    [
        ("cuda-13.2", 'archs = ["80"]\nglibc = "2.28"', "CUDA"),
        ("rocm-5.7", 'archs = ["gfx90a"]', "HIP"),
    ],
)
def test_only_real_errors_are_reported(repo, cli, backend, settings, language):
    repo.write(
        {
            "gpuyard.toml": f'[backend."{backend}"]\n{settings}',
            "CMakeLists.txt": CMAKE % {"language": language},
            "k.cu": KERNEL,
            "host.cpp": "#include <string>\nstd::string text = TEXT;",
            "my include/only.h": "",
        }
    )
    cli("build", backend, "--no-cache")
    cli("presets", "--link", backend)
    assert errors(repo, "k.cu") == errors(repo, "host.cpp") == []
    repo.write({"k.cu": KERNEL + "void wrong() { k<<<1, 1>>>(); }"})
    [error] = errors(repo, "k.cu")
    assert "too few arguments" in error
