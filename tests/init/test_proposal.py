import re
import subprocess
import tomllib

import pytest

from gpuyard.errors import ConfigError
from gpuyard.init.host_libraries import takes_from_machine
from gpuyard.init.projects import find_projects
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


@pytest.mark.parametrize(
    ("lines", "glibc"),
    [
        ("find_package(Threads REQUIRED)\nfind_package(ZLIB)", "2.28"),
        ("target_link_libraries(a PRIVATE m -lpthread made_by_a_macro)", "2.28"),
        ("find_package(ZLIB REQUIRED)", ""),
        ("enable_language(Fortran)\nfind_package(MPI REQUIRED)", "2.28"),
    ],
)
def test_the_toolchain_is_pinned_unless_the_machine_is_needed(propose, repo, lines, glibc):
    propose({".": f"project(a CXX CUDA)\n{lines}"})
    assert {backend.glibc for backend in load_workspace(repo.root).backends()} == {glibc}


@pytest.mark.parametrize(
    ("lines", "taken"),
    [
        ("target_link_libraries(a -lnuma)", True),
        ("find_library(NUMA NAMES numa)", True),
        ("add_library(numa n.c)\ntarget_link_libraries(a numa)", False),
        ("if(USE_NUMA)\ntarget_link_libraries(a numa)\nendif()", False),
    ],
)
def test_a_library_of_the_machine_may_be_linked_by_its_plain_name(repo, lines, taken):
    repo.write({"CMakeLists.txt": f"project(a C)\n{lines}", "usr/lib64/libnuma.so": ""})
    [project], _ = find_projects(repo.root)
    assert takes_from_machine(project, repo.root / "usr") == taken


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


def test_each_project_goes_to_the_vendors_that_compile_it(propose):
    hip = 'set(HIP_PATH /opt/rocm/hip CACHE PATH "")\nproject(b-hip)\nfind_package(HIP QUIET)'
    hip += "\nif(HIP_FOUND)\nelse()\nmessage(FATAL_ERROR none)\nendif()"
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
    vendors = {name: table.get("vendors") for name, table in packages.items()}
    assert vendors == {"b-cpu": None, "b": ["cuda"], "b-hip": ["rocm"]}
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
        ('option(X "" OFF)\nif(X)\nadd_subdirectory(x)\nendif()', "", ["cublas", "curand"]),
    ],
)
def test_libraries_are_all_those_that_any_build_may_use(propose, text, source, libs):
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


def test_a_variable_that_lists_the_vendors_selects_each(propose):
    text = """
        set(NAME a)
        project(${NAME})
        set(MODEL "" CACHE STRING "")
        set_property(CACHE MODEL PROPERTY STRINGS omp cuda hip)
    """
    tables = propose({".": text})[0]["a"]["backend"]
    chosen = {vendor: table["options"]["MODEL"] for vendor, table in tables.items()}
    assert chosen == {"cuda": "cuda", "rocm": "hip", "cpu": "omp"}


def test_a_well_known_project_gets_its_example_options(propose, repo):
    # Kokkos refuses these spellings, which are all that its files show.
    text = "project(Kokkos CXX)\nif(KOKKOS_ENABLE_CUDA)\nlink_libraries(-lcuda -arch=${X})\nendif()"
    packages, (cuda, rocm, cpu), _ = propose({".": text})
    assert packages["kokkos"]["libs"] == ["cuda-driver"]
    assert len(load_workspace(repo.root).cells(cuda)) == 2
    assert [str(it.archs[0]) for it in load_workspace(repo.root).cells(rocm)].count("gfx942") == 1
    for backend, arch, switches in [
        (cuda, "80", {"Kokkos_ENABLE_CUDA", "Kokkos_ARCH_AMPERE80"}),
        (cuda, "90+PTX", {"Kokkos_ENABLE_CUDA", "Kokkos_ARCH_HOPPER90"}),
        (rocm, "gfx90a", {"Kokkos_ENABLE_HIP", "Kokkos_ARCH_AMD_GFX90A"}),
        (cpu, "", set()),
    ]:
        assert {k for k, on in options_in(repo, backend, arch).items() if on is True} == switches


def test_cutlass_gets_one_bare_number_at_a_time(propose, repo):
    _, [cuda], _ = propose({".": "project(CUTLASS VERSION 4.2 LANGUAGES CXX)"})
    assert len(load_workspace(repo.root).cells(cuda)) == 2
    for arch, number in [("80", "80"), ("90+PTX", "90"), ("90a", "90a")]:
        assert options_in(repo, cuda, arch)["CUTLASS_NVCC_ARCHS"] == number


# Each library chooses its architectures in another way.
OWN_ARCHS = """
    project(k CXX CUDA)
    set(MINE 80 86 CACHE STRING "")
    list(TRANSFORM MINE APPEND -real OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
    add_executable(k k.cu)
    string(CONCAT flag "-ar" "ch=sm_75")
    add_library(composed SHARED k.cu)
    set_target_properties(composed PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(composed PRIVATE ${flag} "SHELL:-gencode arch=compute_50,code=sm_50")
    add_custom_command(OUTPUT custom.o COMMAND nvcc ${flag} -c ${CMAKE_SOURCE_DIR}/k.cu -o custom.o)
    add_custom_target(custom ALL DEPENDS custom.o)
    install(TARGETS composed)
    install(FILES ${CMAKE_BINARY_DIR}/custom.o DESTINATION lib)
"""
FIND_CUDA = """
    project(k CXX)
    find_package(CUDA REQUIRED)
    set(CUDA_NVCC_FLAGS -gencode arch=compute_50,code=sm_50)
    cuda_add_executable(k k.cu)
"""
KERNEL = "#include <hip/hip_runtime.h>\n__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n"


@pytest.mark.parametrize(
    ("text", "source", "compiler"),
    [
        ("", KERNEL, "hipcc"),
        ("find_package(ROCM REQUIRED)", KERNEL, "hipcc"),
        ("find_package(hip REQUIRED)", KERNEL.replace("hip/hip_runtime.h", "own.h"), "hipcc"),
        ("link_libraries(hip::device)", "", "hipcc"),
        ("link_libraries(hip::host)", "#include <hip/hip_runtime.h>", None),
        ("enable_language(HIP)\nlink_libraries(hip::device)", KERNEL, None),
        ("find_package(HIP REQUIRED)\nhip_add_executable(a a.cpp)", KERNEL, None),
    ],
)
def test_hip_that_is_compiled_as_cxx_gets_hipcc(propose, repo, text, source, compiler):
    _, [backend], warnings = propose({".": f"project(a CXX)\n{text}"}, {"a.cpp": source})
    assert backend.startswith("rocm-") and "requires" not in warnings
    assert options_in(repo, backend, "gfx1030").get("CMAKE_CXX_COMPILER") == compiler


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("backend", "arch", "lists", "source"),
    [
        ("cuda", "sm_90", OWN_ARCHS, {"k.cu": KERNEL.partition("\n")[2]}),
        ("cuda", "sm_90", FIND_CUDA, {"k.cu": KERNEL.partition("\n")[2]}),
        (
            "rocm",
            "gfx1030",
            "project(k CXX)\nfind_package(ROCM REQUIRED)\nadd_executable(k k.cpp)\n"
            "target_compile_options(k PRIVATE --offload-arch=gfx906)",
            {"k.cpp": KERNEL},
        ),
    ],
    ids=["cuda", "FindCUDA", "rocm"],
)
def test_a_project_with_its_own_architectures_builds_for_the_cells(
    propose, cli, backend, arch, lists, source
):
    propose({".": f"cmake_minimum_required(VERSION 3.25)\n{lists}\ninstall(TARGETS k)"}, source)
    artifacts = cli("build", backend, "--archs", arch, "--json").json["artifacts"]
    assert {tuple(artifact["archs"]) for artifact in artifacts} == {(arch,)}


@pytest.mark.parametrize("content", [None, "# mine"])
def test_nothing_is_written_through_a_link(repo, tmp_path, content):
    repo.write({"CMakeLists.txt": "project(a)"})
    target = tmp_path / "elsewhere"
    if content:
        target.write_text(content)
    for name in ("noxfile.py", "tasks.py", ".gitignore", *["gpuyard.toml"] * bool(content)):
        (repo.root / name).symlink_to(target)
    start = start_repository(repo.root)
    assert start.written == ([] if content else ["gpuyard.toml"])
    assert (target.read_text() if target.exists() else None) == content
    assert "noxfile.py" in start.additions and ".gitignore is a link" in "".join(start.warnings)


def test_a_project_that_lives_in_build_is_not_ignored(propose, repo):
    propose({"build/cmake": "project(a)"})
    assert "build" not in (repo.root / ".gitignore").read_text()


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
        my_option(${PROJECT_NAME}_ENABLE_HIP BOOL "Use HIP" OFF)
        option(SUPERLU_HIP "" OFF)
        option(A_TESTS_WITH_CUDA "" OFF)
    """
    assert propose({".": text})[0]["a"] == {
        "path": ".",
        "options": {"CMAKE_POLICY_VERSION_MINIMUM": "3.5"},
        "force_archs": True,
        "backend": {
            "rocm": {"options": {"USE_CUDA": False, "a_ENABLE_HIP": True}},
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


@pytest.mark.parametrize(
    ("text", "source", "needs"),
    [
        ("project(a HIP)", "#include <hiprand/hiprand_kernel.h>", {"rocm": ["hiprand"]}),
        ("project(a HIP)\nlink_libraries(-lrocrand)", "", {"rocm": ["rocrand"]}),
        ("project(a CXX)\nfind_package(rocrand REQUIRED)", "", {"rocm": ["rocrand"]}),
        (
            "project(a CUDA)\nfind_package(hiprand REQUIRED)\nlink_libraries(hip::hiprand)",
            "",
            {"cuda": ["hiprand"]},
        ),
        (
            "project(a)\nif(X)\nenable_language(CUDA)\nelse()\nenable_language(HIP)\n"
            "find_package(hiprand REQUIRED)\nendif()",
            "",
            {"cuda": None, "rocm": ["hiprand"]},
        ),
        (
            "project(a)\nif(X)\nenable_language(CUDA)\nendif()\nfind_package(hiprand REQUIRED)",
            "",
            {"cuda": ["hiprand"], "rocm": ["hiprand"]},
        ),
    ],
)
def test_a_library_that_is_built_from_source_becomes_a_need(propose, text, source, needs):
    packages, _, warnings = propose({".": text}, {"a.hpp": source})
    tables = packages["a"].get("backend", {})
    assert {it: tables.get(it, {}).get("needs") for it in packages["a"]["vendors"]} == needs
    assert "rand" not in warnings


def test_what_may_fail_the_first_build_is_named(propose):
    _, _, warnings = propose(
        {
            "a": "project(a CUDA)\nfind_package(b)",
            "b": "project(b)\nfind_package(a)\nFetchContent_MakeAvailable(x)",
            "c": "project(c)\nadd_compile_options(-march=native)",
        }
    )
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
        ("find_package(hip 6.1 REQUIRED)", "rocm-6.4"),
        ("find_package(hip 4.2)", "rocm-7.2"),
        ("if(${hip_VERSION} VERSION_LESS 6.1)\nmessage(FATAL_ERROR old)\nendif()", "rocm-7.2"),
        ("if(hip_VERSION VERSION_LESS 6.1)\nadd_definitions(-DOLD)\nendif()", "rocm-7.2"),
    ],
)
def test_a_project_that_refuses_the_default_toolkit_gets_the_newest(propose, repo, check, backend):
    propose({".": f"project(a HIP)\n{check}"})
    assert list(load_workspace(repo.root).config.backend) == [backend]


@pytest.mark.parametrize(
    ("option", "condition", "libs"),
    [
        ('option(A_MPI "" ON)', "if(A_MPI)", ["mpi"]),
        ('option(A_MPI "" OFF)', "if(A_MPI)", None),
        ('option(A_MPI "")', "if(A_MPI)", None),
        ('option(A_MPI "" ON)', "if(A_MPI)\nelse()", None),
    ],
)
def test_a_package_is_required_under_an_option_that_is_on(propose, option, condition, libs):
    lines = f"project(a CXX)\n{option}\n{condition}\nfind_package(MPI REQUIRED)\nendif()"
    packages, _, _ = propose({".": lines})
    assert packages["a"].get("libs") == libs


def test_a_file_that_may_not_be_included_requires_nothing(propose):
    other = {"cmake/more.cmake": "if(A_MPI)\nfind_package(MPI REQUIRED)\nendif()"}
    packages, _, _ = propose({".": 'project(a CXX)\noption(A_MPI "" ON)'}, other)
    assert "libs" not in packages["a"]


@pytest.mark.parametrize(
    ("language", "file", "source", "backend"),
    [
        ("CUDA", "a.cu", "cudaThreadSynchronize();", "cuda-12."),
        ("CUDA", "a.cu", "// cudaThreadSynchronize();", "cuda-13."),
        ("CUDA", "a.cu", "#if CUDART_VERSION < 13000\ncudaThreadExit();\n#endif", "cuda-13."),
        ("CUDA", "a.cu", "#define WAIT \\\n cudaThreadSynchronize()", "cuda-13."),
        ("CUDA", "examples/a.cu", "cudaThreadExit();", "cuda-13."),
        ("CUDA", "a.cu", 'check(cudaDeviceSynchronize(), "cudaThreadSynchronize()");', "cuda-13."),
        ("CUDA", "a.cu", 'glob("in/*"); cudaThreadExit();', "cuda-12."),
        ("CUDA", "a.cu", "#if 0\ncudaThreadExit();\n#endif", "cuda-13."),
        ("CUDA", "a.cu", "#if 0\n#else\ncudaThreadExit();\n#endif", "cuda-12."),
        ("CUDA", "a.cu", "cudaDeviceProp p;\nf(p.clockRate);", "cuda-12."),
        ("CUDA", "a.cu", "hipDeviceProp_t p;\nf(p.clockRate, rtp->clockRate);", "cuda-13."),
        ("HIP", "clients/common/a.cpp", "f(p.gcnArch);", "rocm-7."),
        ("HIP", "a.hip", "f(p->gcnArch);", "rocm-5."),
        ("HIP", "a.hip", "f(p.gcnArchName, p.clockRate);", "rocm-7."),
    ],
)
def test_the_toolkit_still_has_what_the_sources_use(propose, language, file, source, backend):
    _, [chosen], warnings = propose({".": f"project(a {language})"}, {file: source})
    assert chosen.startswith(backend)
    assert (file in warnings) == (backend in ("cuda-12.", "rocm-5."))
