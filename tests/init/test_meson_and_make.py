"""What `init` proposes for Meson projects and Makefiles."""

import pytest

from gpuyard.init.projects import find_projects
from gpuyard.init.proposal import propose


def packages(repo, files):
    root = repo.write(files)
    return propose(root, find_projects(root)[0])[0].package


def test_each_is_found_with_its_vendor_libraries_and_needs(repo):
    found = packages(
        repo,
        {
            "Makefile": "all:\n\t$(MAKE) -C burn\n",  # only a shortcut
            "docs/Makefile": "html:\n\tsphinx-build . out\n",
            "burn/Makefile": "NVCC ?= nvcc\nburn: a.cu\n\t$(NVCC) -arch=sm_50 $< -lcublas\n",
            "burn/a.cu": "",
            "burn/more/Makefile": "CC = gcc\n",
            "burn/more/b.c": "",
            "amd/makefile": "CXX = /opt/rocm/bin/hipcc\n",
            "amd/a.cpp": "",
            "base/meson.build": "project('base', 'c')\nsubdir('src')",
            "base/src/meson.build": "library('base', 'a.c')",
            "fft/meson.build": """
                project('fft', 'cpp')
                base = dependency('base')
                cuda = dependency('cuda', modules: ['cufft'], required: false)
                """,
            "fft/subprojects/x/meson.build": "project('x', 'c')",
        },
    )
    assert {name: (it.vendors, it.libs, it.needs) for name, it in found.items()} == {
        "burn": (("cuda",), ("cublas",), ()),
        "amd": (("rocm",), (), ()),
        "base": (None, (), ()),
        "fft": (("cuda", "cpu"), ("cufft",), ("base",)),
    }
    assert found["burn"].force_archs


def test_a_makefile_beside_a_plain_python_project_is_named_as_the_system(repo):
    files = {"Makefile": "a: a.o\n", "a.c": "", "pyproject.toml": "[project]\nname = 'a'"}
    [package] = packages(repo, files).values()
    assert (package.path, package.system) == (".", "make")


def test_a_makefile_that_compiles_with_mpi_gets_it(repo):
    files = {
        "ranks/Makefile": "FC = mpif90\nranks: a.F90\n\t$(FC) $< -o $@\n",
        "ranks/a.F90": "",
        "optional/Makefile": "CC = cc\nMPICC = mpicc\n",
        "optional/a.c": "",
    }
    found = {name: it.libs for name, it in packages(repo, files).items()}
    assert found == {"ranks": ("mpi",), "optional": ()}


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        ({"lib/Makefile": "a.o: a.c\n"}, ["."]),
        ({}, ["build/meson"]),  # no Makefile compiles
        ({"lib/Makefile": "a.o: a.c\n", "build/meson/b.c": ""}, ["build/meson", "lib"]),
    ],
)
def test_a_second_build_system_for_the_same_sources_does_not_displace_make(repo, files, paths):
    usual = {"Makefile": "all:\n\t$(MAKE) -C lib\n", "build/meson/meson.build": "project('a')"}
    found = packages(repo, {**usual, "lib/a.c": "", **files})
    assert [it.path for it in found.values()] == paths


@pytest.mark.parametrize(
    ("line", "libs"), [("CXX := $(shell which mpicxx)", ("mpi",)), ("# CXX = mpicxx", ())]
)
def test_a_makefile_that_looks_for_mpis_compiler_gets_mpi(repo, line, libs):
    [package] = packages(repo, {"Makefile": f"{line}\na: a.o\n", "a.cpp": ""}).values()
    assert package.libs == libs


def test_a_package_is_not_named_for_the_version_of_its_folder(repo):
    files = {"md5-1.10.0/Makefile": "a: a.o\n", "md5-1.10.0/a.c": ""}
    assert list(packages(repo, files)) == ["md5"]


def test_a_makefiles_gpu_switch_is_turned_on_and_its_others_are_left(repo):
    makefile = "GPU=0\r\nUSE_CUDA ?= 0 # off\nDEBUG_GPU=0\nHIP=0\na: a.cu\n\tnvcc a.cu -o a\n"
    makefile += "ifeq ($(GPU), 1)\nendif\n"
    [package] = packages(repo, {"Makefile": makefile, "a.cu": ""}).values()
    assert package.backend["cuda"].options == {"GPU": True, "USE_CUDA": True}


def test_the_number_of_a_device_is_no_switch(repo):
    makefile = "GPU ?= 0\na: a.cu\n\tnvcc a.cu -o a\ntest: a\n\tCUDA_VISIBLE_DEVICES=$(GPU) ./a\n"
    [package] = packages(repo, {"Makefile": makefile, "a.cu": ""}).values()
    assert not package.backend


def test_a_makefiles_switch_for_another_vendor_is_turned_off(repo):
    makefile = "USE_CUDA ?= 1\nUSE_HIP ?= 0\nifeq ($(USE_CUDA),1)\nCXX = nvcc\n"
    makefile += "else ifeq ($(USE_HIP),1)\nCXX = hipcc\nendif\n"
    [package] = packages(repo, {"Makefile": makefile, "a.cu": ""}).values()
    assert list(package.backend) == ["rocm"]
    assert package.backend["rocm"].options == {"USE_CUDA": False, "USE_HIP": True}
