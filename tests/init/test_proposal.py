import re
import subprocess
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


def test_a_root_project_is_the_only_package(propose):
    packages, _, warnings = propose(
        {
            ".": "project(root CUDA)\nadd_subdirectory(core)",
            "core": "add_library(core a.cu)",
            "core/unit_test/embedded": "project(embedded)\nadd_subdirectory(../../.. root)",
            "tools/plot": "project(plot)",
        }
    )
    assert list(packages) == ["root"]
    assert "tools/plot" in warnings


def test_sibling_variants_go_to_their_own_vendors(propose):
    hip = 'set(HIP_PATH /opt/rocm/hip CACHE PATH "")\nproject(b-hip)\nfind_package(HIP QUIET)'
    packages, backends, warnings = propose(
        {
            "b-cpu": "project(b-cpu)",
            "b-cuda": "project(b CUDA)",
            "b-hip": hip,
            "b-opencl": "project(b-opencl)",
            "b-sycl": "project(b-sycl)",
            "intel": "project(intel)\nadd_compile_options(-fsycl)",
            "kernels": "project(kernels)\nfind_package(OpenCL REQUIRED)",
        }
    )
    vendors = {name: table["vendors"] for name, table in packages.items()}
    assert vendors == {"b-cpu": ["cpu"], "b": ["cuda"], "b-hip": ["rocm"]}
    assert packages["b-hip"]["backend"] == {"rocm": {"root_option": "HIP_PATH"}}
    assert len(backends) == 3
    left_out = re.findall(r"left out (\S+): no backend compiles (\w+)", warnings)
    assert dict(left_out) == {
        "b-opencl": "OpenCL",
        "b-sycl": "SYCL",
        "intel": "SYCL",
        "kernels": "OpenCL",
    }


@pytest.mark.parametrize(
    ("text", "source", "libs"),
    [
        ("target_link_libraries(a cuda nvidia-ml)", "", ["cuda-driver", "nvml"]),
        ("", "#include <nvml.h>\n#include <cuda.h>\n#include <CL/opencl.h>", ["nvml"]),
        ("find_package(CUDA)\nlink_libraries(${CUDA_CUFFT_LIBRARIES} m)", "", ["cufft"]),
        ("find_library(L NAMES nvjpeg)\nlink_libraries(CUDA::nppig)", "", ["npp", "nvjpeg"]),
        ("add_library(cuda a.cu)\ntarget_link_libraries(a cuda OpenCL)", "", None),
        ('option(X "" OFF)\nif(X)\nadd_subdirectory(x)\nendif()', "", None),
        ('option(X "" ON)\nif(X)\nadd_subdirectory(x)\nendif()', "", ["cublas", "curand"]),
    ],
)
def test_libraries_are_those_that_the_default_build_uses(propose, text, source, libs):
    optional = {"x": "link_libraries(CUDA::cublas)"} if "(x)" in text else {}
    files = {"a.cu": source} | ({"x/src/x.cu": "#include <curand.h>"} if optional else {})
    packages, _, _ = propose({".": f"project(a CUDA)\n{text}"} | optional, files)
    assert packages["a"].get("libs") == libs


def test_a_library_that_only_other_toolkits_have_is_named_with_them(propose):
    packages, _, warnings = propose({".": "project(a CUDA)\nlink_libraries(CUDA::curand_static)"})
    assert packages["a"]["libs"] == ["curand"]
    assert re.search(r'"curand-static", left out .*versions that have it: .*12\.8', warnings)


def test_required_host_libraries_are_named_with_the_command_that_pins_them(propose):
    text = """
        project(a CUDA)
        find_package(Boost COMPONENTS program_options REQUIRED)
        pkg_check_modules(Z REQUIRED IMPORTED_TARGET zstd>=1.5)
        find_package(Threads REQUIRED)
        find_package(CUDAToolkit REQUIRED)
        find_package(CCCL REQUIRED)
        find_package(MPI)
        option(WITH_PNG "" OFF)
        if(WITH_PNG)
          find_package(PNG REQUIRED)
        endif()
    """
    assert re.findall("`(gpuyard lock .*?)`", propose({".": text})[2]) == [
        "gpuyard lock boost 1 --conda libboost-devel",
        "gpuyard lock zstd 1 --conda zstd",
    ]


def test_a_static_host_library_is_pinned_from_debian(propose):
    text = """
        project(a)
        set(Boost_USE_STATIC_LIBS ON)
        find_package(Boost 1.70 REQUIRED COMPONENTS program_options log OPTIONAL_COMPONENTS mpi)
    """
    command = "lock boost 1 --apt libboost-log-dev --apt libboost-program-options-dev --suite "
    assert command in propose({".": text})[2]


def options_in(repo, backend, archs):
    workspace = load_workspace(repo.root)
    [cell] = workspace.cells(backend, archs)
    return workspace.packages(cell.backend)[0].options_for(cell, None)


def test_a_variable_for_one_architecture_follows_the_cell(propose, repo):
    text = """
        project(a)
        set(MODEL "" CACHE STRING "")
        set_property(CACHE MODEL PROPERTY STRINGS omp cuda hip)
        include(${MODEL}/model.cmake)
    """
    models = {
        "cuda/model.cmake": 'enable_language(CUDA)\nset(CMAKE_CUDA_FLAGS "-arch=${GPU}")',
        "hip/model.cmake": "",
        "omp/model.cmake": "add_compile_options(--offload-arch=${OFFLOAD})",
    }
    packages, backends, _ = propose({".": text}, models)
    assert not any(name.startswith("gfx") for name in packages["a"]["arch"])
    assert len(load_workspace(repo.root).cells(backends[0])) == 2
    for arch in ("80", "120"):
        expected = {"MODEL": "cuda", "GPU": f"sm_{arch}"}
        assert expected.items() <= options_in(repo, backends[0], arch).items()


def test_a_switch_for_each_architecture_follows_the_cell(propose, repo):
    text = """
        project(K)
        function(declare name help)
          option(K_${name} "${help}" OFF)
        endfunction()
        declare(ENABLE_CUDA "")
        declare(ENABLE_HIP "")
        declare(ARCH_ARMV80 "An Arm CPU")
        declare(ARCH_AMPERE80 "An NVIDIA GPU")
        declare(ARCH_HOPPER90 "An NVIDIA GPU")
        declare(ARCH_AMD_GFX90A "An AMD GPU")
    """
    _, (cuda, rocm, _), _ = propose({".": text})
    [cell] = load_workspace(repo.root).cells(rocm)
    assert list(map(str, cell.archs)) == ["gfx90a"]
    for backend, arch, switches in [
        (cuda, "80", {"K_ENABLE_CUDA", "K_ARCH_AMPERE80"}),
        (cuda, "90", {"K_ENABLE_CUDA", "K_ARCH_HOPPER90"}),
        (rocm, "gfx90a", {"K_ENABLE_HIP", "K_ARCH_AMD_GFX90A"}),
    ]:
        assert {k for k, on in options_in(repo, backend, arch).items() if on is True} == switches


@pytest.mark.parametrize("before", [None, b"", b"*.o", b"\xef\xbb\xbfbuild*\r\n", b"build/\n"])
def test_git_ignores_what_builds_leave(propose, repo, before):
    ignore = repo.root / ".gitignore"
    if before is not None:
        ignore.write_bytes(before)
    propose({".": "project(a)"})
    after = ignore.read_bytes()
    assert after.startswith(before or b"") and after.count(b"build") == 1
    subprocess.run(["git", "init", "-q"], cwd=repo.root, check=True)
    for path in ("build/cpu/x", ".nox/x", "__pycache__/x"):
        subprocess.run(["git", "check-ignore", "-q", path], cwd=repo.root, check=True)
    assert start_repository(repo.root).written == []


def test_libraries_come_from_targets_headers_and_link_names(propose):
    packages, backends, warnings = propose(
        {
            ".": """
                project(a CUDA)
                add_subdirectory(vendor/used)
                target_link_libraries(a CUDA::cudart CUDA::cublasLt CUDA::future -lnccl)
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
    assert "a: the cuda toolkit here lacks future:" in warnings


@pytest.mark.parametrize(
    ("text", "vendors"),
    [
        ("project(cuda)", None),
        ("project(a LANGUAGES CXX HIP)", ["rocm"]),
        ("project(a)\nfind_package(CUDAToolkit REQUIRED)", ["cuda"]),
        ("project(a)\nfind_package(CUDAToolkit)", ["cuda", "cpu"]),
        ("project(a)\nif(X)\nenable_language(CUDA)\nelse()\nlink_libraries(hip::host)\nendif()",
         ["cuda", "rocm"]),
        ("project(a)\nif(WITH_CUDA)\nenable_language(CUDA)\nendif()", ["cuda", "cpu"]),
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
            "b": "project(b)\nfind_package(a)\nFetchContent_MakeAvailable(x)",
            "c": "project(c)\nadd_compile_options(-march=native)",
        }
    )
    assert "a: it sets CMAKE_CUDA_ARCHITECTURES itself: add `force_archs = true`" in warnings
    assert "c: it may compile with -march=native" in warnings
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


@pytest.mark.parametrize(
    ("check", "backend"),
    [
        ("find_package(hip 5.2)", "rocm-5.7"),
        ("find_package(hip 6.1 REQUIRED)", "rocm-7.2"),
        ("if(${hip_VERSION} VERSION_LESS 6.1)\nmessage(FATAL_ERROR old)\nendif()", "rocm-7.2"),
        ("if(hip_VERSION VERSION_LESS 6.1)\nadd_definitions(-DOLD)\nendif()", "rocm-5.7"),
    ],
)
def test_a_project_that_refuses_the_default_toolkit_gets_the_newest(propose, repo, check, backend):
    propose({".": f"project(a HIP)\n{check}"})
    assert list(load_workspace(repo.root).config.backend) == [backend]
