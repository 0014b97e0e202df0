import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpuyard.audit.binary import read_binary

pytestmark = pytest.mark.sdk

ROOT = Path(__file__).parents[2]
OTHER_PYTHON = "3.13" if sys.version_info[:2] != (3, 13) else "3.12"
CPU = '[backend.cpu]\nglibc = "2.28"\n'
CUDA = '[backend."cuda-13.2"]\narchs = ["80", "90"]\nglibc = "2.28"\n'
EXTENSION = '[package.core]\npath = "core"\n[package.ext]\npath = "ext"\nneeds = ["core"]\n'
MODULE = """
    #include <Python.h>
    #include "core.h"
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext"};
    PyMODINIT_FUNC PyInit_ext() {
      PyObject* module = PyModule_Create(&definition);
      PyModule_AddIntConstant(module, "answer", answer());
      return module;
    }
"""
SETUPTOOLS = {
    "ext/module.cpp": MODULE,
    "ext/setup.py": """
        from setuptools import Extension, setup
        module = Extension("ext", ["module.cpp"], libraries=["core"])
        setup(name="ext", version="1.0", ext_modules=[module])
    """,
}
CMAKE = """
cmake_minimum_required(VERSION 3.25)
project(ext CXX CUDA)
find_package(core REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
python_add_library(ext MODULE WITH_SOABI module.cpp kernel.cu)
target_link_libraries(ext PRIVATE core CUDA::curand)
install(TARGETS ext DESTINATION .)
"""
SCIKIT = {
    "ext/module.cpp": MODULE,
    "ext/kernel.cu": "#include <curand.h>\n__global__ void k(int* x) { *x = 1; }\n"
    "int version(int* v) { return curandGetVersion(v); }",
    "ext/CMakeLists.txt": CMAKE,
    "ext/pyproject.toml": """
        [build-system]
        requires = ["scikit-build-core"]
        build-backend = "scikit_build_core.build"
        [project]
        name = "ext"
        version = "1.0"
    """,
}


def wheels(result):
    return [Path(wheel["path"]) for wheel in result.json["wheels"]]


def installed(paths, folder):
    argv = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target"]
    subprocess.run([*argv, folder, *paths], check=True)
    return folder


def python(code, site, executable=sys.executable):
    env = {"PYTHONPATH": str(site)}
    return subprocess.check_output([executable, "-c", code], env=env, cwd="/", text=True).strip()


def requirements(wheel):
    with zipfile.ZipFile(wheel) as opened:
        (name,) = (name for name in opened.namelist() if name.endswith("/METADATA"))
        lines = opened.read(name).decode().splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("Requires-Dist")]


def test_setuptools_makes_a_wheel_that_holds_our_own_libraries(core, cli, tmp_path):
    core.write({"gpuyard.toml": CPU + EXTENSION, **SETUPTOOLS})
    (wheel,) = wheels(cli("wheel", "cpu", "--json"))
    first = wheel.read_bytes()
    assert wheels(cli("wheel", "cpu", "--offline", "--json"))[0].read_bytes() == first

    assert "manylinux_2_28_x86_64" in wheel.name
    assert sorted(path.name for path in core.root.glob("ext/*")) == ["module.cpp", "setup.py"]
    shutil.rmtree(core.root / "build")
    site = installed([wheel], tmp_path / "site")
    assert python("import ext; print(ext.answer)", site) == "42"
    sbom = json.loads((site / "ext-1.0.dist-info/sboms/gpuyard.cdx.json").read_text())
    assert {"core", "ext", "gcc"} <= {component["name"] for component in sbom["components"]}


def test_a_wheel_is_cross_built_for_aarch64(core, cli, tmp_path):
    core.write({"gpuyard.toml": CPU + EXTENSION, **SETUPTOOLS})
    (wheel,) = wheels(cli("wheel", "cpu", "--platform", "linux-aarch64", "--json"))
    assert "manylinux_2_17_aarch64" in wheel.name
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    (module,) = tmp_path.glob("site/ext.cpython-3*-aarch64-linux-gnu.so")
    (library,) = tmp_path.glob("site/ext.libs/libcore*")
    assert read_binary(module).machine == read_binary(library).machine == "aarch64"


def test_nvidia_libraries_come_from_its_wheels(core, cli, tmp_path):
    core.write({"gpuyard.toml": CUDA + EXTENSION + 'libs = ["curand"]', **SCIKIT})
    # So that nothing is in the cache from an earlier run.
    core.write({"ext/kernel.cu": SCIKIT["ext/kernel.cu"] + f"\nint x{os.urandom(8).hex()};"})
    (wheel,) = wheels(cli("wheel", "cuda-13.2", "--json"))
    second = cli("wheel", "cuda-13.2", "--python", OTHER_PYTHON, "--json")
    (stubbed,) = wheels(cli("wheel", "cuda-13.2", "--no-runtime", "--output", tmp_path, "--json"))
    assert requirements(stubbed) == requirements(wheel)
    assert stubbed.stat().st_size < 2 * wheel.stat().st_size

    assert f"-cp{OTHER_PYTHON.replace('.', '')}-" in wheels(second)[0].name
    assert "device slices: 2 hits, 0 misses" in second.stderr
    assert requirements(wheel) == ["nvidia-curand>=10.4,<11"]
    site = installed([wheel], tmp_path / "site")
    assert not list(site.rglob("libcurand*"))
    assert list(map(str, read_binary(next(site.glob("ext.*.so"))).archs)) == ["sm_80", "sm_90"]
    sdks = cli("fetch-sdks", "--json").json["sdks"]
    toolkit = next(sdk for sdk in sdks if sdk["name"] == "cuda")
    (site / "nvidia/cu13").mkdir(parents=True)
    (site / "nvidia/cu13/lib").symlink_to(Path(toolkit["path"], "lib"))
    assert python("import ext; print(ext.answer)", site) == "42"

    narrowed = CMAKE + "set_property(TARGET ext PROPERTY CUDA_ARCHITECTURES 90-real)"
    core.write({"ext/CMakeLists.txt": narrowed})
    refused = cli("wheel", "cuda-13.2", "--output", tmp_path / "out", code=6)
    assert "lacks sm_80" in refused.stderr
    assert not (tmp_path / "out").exists()


def test_a_binary_that_is_too_new_for_the_tag_is_refused(repo, cli):
    setup = SETUPTOOLS["ext/setup.py"].replace(', libraries=["core"]', "")
    repo.write(
        {
            "gpuyard.toml": '[backend.cpu]\nglibc = "2.17"\nhost_compiler = "g++"\n'
            '[package.ext]\npath = "ext"',
            "ext/setup.py": setup,
            "ext/module.cpp": "#include <unistd.h>\nint new_in_2_25() { return getentropy(0, 0); }",
        }
    )
    assert "too new for manylinux_2_17_x86_64" in cli("wheel", "cpu", code=6).stderr
    assert not (repo.root / "dist").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--package", "core"], 2, '"core" has no pyproject.toml'),
        (["--package", "xet"], 2, 'did you mean "ext"'),
        (["--python", "3.99"], 4, "no Python 3.99"),
        (["--python", "latest"], 2, "is not a version"),
        (["--python", "./absent"], 4, "is not a working Python"),
        (["--output", "LICENSE"], 2, "is a file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(core, cli, arguments, code, message):
    core.write({"gpuyard.toml": CPU + EXTENSION, **SETUPTOOLS})
    assert message in cli("wheel", "cpu", *arguments, code=code).stderr
    assert not (core.root / "build").exists()


def test_our_packages_become_wheels_that_the_packaging_tools_accept(repo, cli, tmp_path):
    shutil.copytree(ROOT / "packages", repo.root / "packages")
    repo.write({"gpuyard.toml": CPU + "[package.rng]\n[package.cholesky]"})
    paths = wheels(cli("wheel", "cpu", "--json"))

    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", *paths], check=True)
    for wheel in paths:
        shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel])
        assert b'platform tag: "manylinux_2_' in b" ".join(shown.split())
    program = """
import array, cholesky, rng
matrix, words = array.array("d", [4, 2, 2, 10]), array.array("I", [0])
cholesky.Solver().factor(matrix.buffer_info()[0], 2, double=True)
rng.philox(words.buffer_info()[0], 1, seed=0)
normal = array.array("f", [0] * 1000)
rng.Generator(1).normal(*normal.buffer_info(), mean=5, stddev=0.1)
print(*matrix, hex(words[0]), round(sum(normal) / 1000, 1))
"""
    # The word is the first of Random123's known answers.
    assert python(program, installed(paths, tmp_path / "site")) == "2.0 0.0 1.0 3.0 0x6627e8d5 5.0"


@pytest.mark.parametrize("version", [os.environ.get("TEST_ROCM_VERSION", "5.7")])
def test_rocms_libraries_stay_out_of_a_wheel_and_an_archive(repo, cli, tmp_path, version):
    shutil.copytree(
        Path(__file__).parents[2] / "packages/cholesky", repo.root / "packages/cholesky"
    )
    config = f'[backend."rocm-{version}"]\narchs = "gfx1030"\n[package.cholesky]\n'
    repo.write({"gpuyard.toml": config + 'libs = ["hipsolver"]'})
    (wheel,) = wheels(cli("wheel", "rocm", "--json"))
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    assert [path.name for path in tmp_path.glob("site/**/lib*.so*")] == ["libcholesky.so.1"]
    assert requirements(wheel) == []
    assert "libhipsolver.so" in cli("dist", "rocm").stderr
