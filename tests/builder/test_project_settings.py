"""Projects that choose their own architectures or Python still get the cell's."""

import sys

import pytest
from support.projects import library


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
