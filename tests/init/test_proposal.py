import tomllib

import pytest

from gpuyard.errors import ConfigError
from gpuyard.init.starter import start_repository
from gpuyard.model.workspace import load_workspace


@pytest.fixture
def propose(repo):
    """Takes {folder: its CMakeLists.txt} and other files. What is proposed must load."""

    def run(lists, files=None):
        repo.write({f"{folder}/CMakeLists.txt": text for folder, text in lists.items()})
        start = start_repository(repo.write(files or {}))
        workspace = load_workspace(repo.root)
        for backend in workspace.backends():
            workspace.packages(backend)
        config = tomllib.loads((repo.root / "gpuyard.toml").read_text())
        return config["package"], list(config["backend"]), "\n".join(start.warnings)

    return run


def test_only_projects_that_nothing_adds_become_packages(propose):
    packages, backends, _ = propose(
        {
            "a": "project(a)\nadd_subdirectory(${CMAKE_CURRENT_SOURCE_DIR}/../shared s)",
            "a/tests/consumer": "project(consumer)",
            "a/python": "project(binding)",
            "shared": "project(shared)\nforeach(m x)\nadd_subdirectory(mods/${m})\nendforeach()",
            "shared/mods/x": "project(x)",
            "fragment": "add_library(f f.c)",
            "third_party/z": "project(z)",
            "out/copy": "project(copy)",
            ".hidden": "project(hidden)",
            'odd "é"/a': "project(A)",
            "by variable": "project(${NAME})",
        },
        {"out/CMakeCache.txt": ""},
    )
    assert packages == {
        "a": {"path": "a"},
        "binding": {"path": "a/python"},
        "by-variable": {"path": "by variable"},
        "a-2": {"path": 'odd "é"/a'},
    }
    assert backends == ["cpu"]


def test_libraries_come_from_targets_headers_and_link_names(propose):
    packages, backends, warnings = propose(
        {
            ".": """
                project(a CUDA)
                add_subdirectory(vendor/used)
                target_link_libraries(a CUDA::cudart CUDA::cublasLt_static CUDA::nvgraph -lnccl)
                # CUDA::cusolver
            """,
            "vendor/used": "target_link_libraries(u CUDA::curand CUDA::cuda_driver)",
            "vendor/unused": "target_link_libraries(u CUDA::cusparse)",
        },
        {
            "a.cu": '#include <cufftXt.h>\n # include <nvtx3/nvToolsExt.h>\n#include "cudnn_own.h"',
            "cudnn_own.h": "// #include <nvrtc.h>",
        },
    )
    assert packages["a"]["libs"] == ["cublas", "cuda-driver", "cufft", "curand", "nccl", "nvtx"]
    assert backends == ["cuda-13.2"]
    assert "a: the cuda toolkit here lacks nvgraph:" in warnings


@pytest.mark.parametrize(
    ("text", "vendors"),
    [
        ("project(cuda)", None),
        ("project(a LANGUAGES CXX HIP)", ["rocm"]),
        ("project(a)\nfind_package(CUDAToolkit REQUIRED)", ["cuda"]),
        ("project(a)\nfind_package(CUDAToolkit)", ["cuda", "cpu"]),
        ("project(a)\nif(X)\nenable_language(CUDA)\nelse()\nlink_libraries(hip::host)\nendif()",
         ["cuda", "rocm"]),
    ],
)  # fmt: skip
def test_vendors_are_those_that_the_project_can_build_for(propose, text, vendors):
    assert propose({".": text})[0].popitem()[1].get("vendors") == vendors


def test_each_vendor_gets_its_switch_on_and_the_others_off(propose):
    text = """
        cmake_minimum_required(VERSION 2.8.12)
        project(a)
        option(USE_CUDA "" ON)
        my_option(A_ENABLE_HIP BOOL "Use HIP" OFF)
        option(SUPERLU_HIP "" OFF)
        option(A_TESTS_WITH_CUDA "" OFF)
        set(A_ARCHS 70 CACHE STRING "")
        set(CMAKE_CUDA_ARCHITECTURES "${A_ARCHS}")
    """
    assert propose({".": text})[0]["a"] == {
        "path": ".",
        "options": {"CMAKE_POLICY_VERSION_MINIMUM": "3.5"},
        "backend": {
            "cuda": {"archs_option": "A_ARCHS"},
            "rocm": {"options": {"USE_CUDA": False, "A_ENABLE_HIP": True}},
            "cpu": {"options": {"USE_CUDA": False}},
        },
    }


def test_find_package_becomes_needs_for_the_vendors_that_have_it(propose):
    packages, _, _ = propose(
        {
            "core": "project(core CUDA)\ninstall(EXPORT e FILE AcmeConfig.cmake)",
            "must": "project(must)\nfind_package(Acme REQUIRED)\nfind_package(zlib)",
            "may": "project(may)\nfind_package(core)",
            "rng": "project(rng HIP)\nfind_package(rocrand)\nlink_libraries(roc::rocrand)",
        },
        {"third_party/zlib/conanfile.py": "", "third_party/rocrand/conanfile.py": ""},
    )
    assert packages["must"] == {"path": "must", "vendors": ["cuda"], "needs": ["core", "zlib"]}
    assert packages["may"] == {"path": "may", "backend": {"cuda": {"needs": ["core"]}}}
    assert packages["rng"]["backend"] == {"rocm": {"needs": ["rocrand"]}}


def test_what_may_fail_the_first_build_is_named(propose):
    _, _, warnings = propose(
        {
            "a": "project(a CUDA)\nfind_package(b)\nset(CMAKE_CUDA_ARCHITECTURES 70)",
            "b": "project(b)\nfind_package(a)\nFetchContent_Declare(x)",
        }
    )
    assert "a: it sets CMAKE_CUDA_ARCHITECTURES itself" in warnings
    assert "b: it and a look for each other" in warnings
    assert "b: its CMake files may download" in warnings


def test_a_bom_crlf_capitals_and_a_stray_byte_change_nothing(repo):
    (repo.root / "CMakeLists.txt").write_bytes(
        b"\xef\xbb\xbfPROJECT(a\r\n CUDA) # caf\xe9\r\nTARGET_LINK_LIBRARIES(a CUDA::cufft\r\n)"
    )
    (repo.root / "a.CU").write_bytes(b"\xef\xbb\xbf#include <curand.h>\r\n")
    table = start_repository(repo.root).config.package["a"]
    assert (table.vendors, table.libs) == (("cuda",), ("cufft", "curand"))


def test_a_folder_without_projects_is_left_alone(repo):
    with pytest.raises(ConfigError, match="calls project"):
        start_repository(repo.root)
    assert not list(repo.root.iterdir())
