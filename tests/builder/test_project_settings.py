"""Projects that choose their own architectures or Python still get the cell's."""

import os
import subprocess
import sys

import pytest
from support.projects import library

USES_BASE = """
    find_package(base REQUIRED)
    find_library(BASE base REQUIRED)
    add_executable(main main.cpp)
    target_link_libraries(main base)
    install(TARGETS main)
"""


@pytest.mark.sdk
def test_the_cells_architectures_reach_projects_with_habits_of_their_own(repo, cli):
    early = "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\nset(CMAKE_CUDA_ARCHITECTURES 75)\nendif()"
    own = 'set(OWN 75 CACHE STRING "")\nset(CMAKE_CUDA_ARCHITECTURES ${OWN})'
    repo.write(
        library("early", language="CUDA", before_project=early)
        | library("own", language="CUDA", before_project=own)
        | library("old", language="CUDA")
        | {
            "packages/old/CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.10)
                project(old CXX)
                find_package(CUDA REQUIRED)
                cuda_add_library(old SHARED old.cu)
                install(TARGETS old)
            """
        }
    )
    cli("init")
    artifacts = cli("build", "cuda-13.2", "--archs", "90+PTX", "--json").json["artifacts"]
    assert [artifact["archs"] for artifact in artifacts] == [["sm_90", "compute_90"]] * 3


def test_a_project_gets_gpuyards_python_unless_an_option_names_another(repo, cli):
    show = 'message(STATUS "got ${PYTHON_EXECUTABLE} and ${Python3_EXECUTABLE}")'
    config = '[package.a]\noptions.Python3_EXECUTABLE = "/other/python"'
    repo.write({"gpuyard.toml": config} | library("a", cmake=show))
    output = cli("build", "cpu", "--no-cache", "--verbose").stderr
    assert f"got {sys.executable} and /other/python" in output


def test_libraries_in_lib64_are_found_and_loaded(repo, cli):
    files = library("base") | library("top", cmake=USES_BASE)
    lists = files["packages/base/CMakeLists.txt"].replace("lib/cmake", "lib64/cmake")
    lists = lists.replace("INCLUDES DESTINATION include", "DESTINATION lib64")
    files["packages/base/CMakeLists.txt"] = lists
    files["packages/top/main.cpp"] = "int base();\nint main() { return base() + 6; }"
    repo.write({"gpuyard.toml": '[package]\nbase = {}\ntop.needs = ["base"]'} | files)
    prefix = cli("build", "cpu", "--json").json["prefix"]
    assert subprocess.run([f"{prefix}/bin/main"]).returncode == 7


@pytest.mark.sdk
def test_options_follow_the_architecture_and_the_toolkit(repo, cli):
    config = """
        [package.a]
        path = "."
        root_option = "ROOT"
        options.GPU = "none"
        arch.80.options.GPU = "ampere"
        arch.sm_90.options.GPU = "hopper"
        arch.gfx90a.options.GPU = "cdna"
    """
    lists = """
        cmake_minimum_required(VERSION 3.25)
        project(a NONE)
        find_program(NVCC nvcc PATHS ${ROOT}/bin NO_DEFAULT_PATH REQUIRED)
        install(FILES CMakeLists.txt DESTINATION share RENAME ${GPU})
    """
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": lists})
    build = ("build", "cuda-13.2", "--no-cache", "--archs", "75,80,90+PTX")
    assert "sm_80 and sm_90 give GPU different values" in cli(*build, code=2).stderr
    cells = cli(*build, "--split", "--json").json["cells"]
    installed = [os.listdir(f"{cell['prefix']}/share") for cell in cells]  # noqa: PTH208
    assert installed == [["none"], ["ampere"], ["hopper"]]
    repo.write({"gpuyard.toml": "[package.a.arch.hoper]"})
    assert '"hoper" is not a GPU architecture' in cli("matrix", code=2).stderr
