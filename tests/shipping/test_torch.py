import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpuyard.audit.binary import read_binary
from gpuyard.model.archs import parse_arch
from gpuyard.toolchain.torch import uses_torch
from gpuyard.vendors.cuda.torch import archs_value

EXAMPLE = Path(__file__).with_name("torch_example")
OWN_FILES = shutil.ignore_patterns("gpuyard.toml", "build", "dist")
CONFIG = """
    [backend."cuda-13.2"]
    archs = ["80", "90+PTX"]
    glibc = "2.28"
    [package.square]
    path = "square"
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.25)
    project(square CXX CUDA)
    find_package(Torch REQUIRED)
    add_library(square SHARED square.cu)
    target_link_libraries(square PRIVATE ${TORCH_LIBRARIES})
    install(TARGETS square)
"""
ENVIRONMENT = os.environ.get("TEST_TORCH_ENVIRONMENT", "")
needs_torch = pytest.mark.skipif(
    not ENVIRONMENT, reason="TEST_TORCH_ENVIRONMENT names no environment with torch for CUDA 13"
)


@pytest.fixture
def example(repo):
    shutil.copytree(EXAMPLE, repo.root / "square", ignore=OWN_FILES)
    repo.write({"gpuyard.toml": CONFIG})
    return repo


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("setup.py", "from torch.utils.cpp_extension import CUDAExtension", True),
        ("setup.py", "from torch.utils import cpp_extension", True),
        ("setup.py", 'setup(install_requires=["torch"])', False),
        ("setup.py", "import os\nimport torch", True),
        ("setup.py", "try:\n    import torch\nexcept ImportError:\n    pass", False),
        ("pyproject.toml", '[build-system]\nrequires = ["torch>=2"]', True),
        ("pyproject.toml", '[build-system]\nrequires = ["torch-tools"]', False),
        ("CMakeLists.txt", "FIND_PACKAGE (Torch)", True),
        ("csrc/CMakeLists.txt", "find_package(Torch\r\n  REQUIRED)", True),
        ("CMakeLists.txt", "# find_package(Torch REQUIRED)", False),
        ("CMakeLists.txt", "find_package(TorchVision)", False),
    ],
)
def test_an_extension_is_recognised_by_its_build_files(repo, name, text, expected):
    assert uses_torch(repo.write({name: text})) == expected


def test_a_module_that_setup_py_imports_counts_and_no_other(repo):
    helper = "def modules():\n    from torch.utils.cpp_extension import CppExtension"
    files = {"tools/__init__.py": "from . import build", "tools/build.py": helper}
    for name, setup in {"with": "from tools import build", "without": "import os"}.items():
        repo.write({f"{name}/{path}": text for path, text in {**files, "setup.py": setup}.items()})
    assert (uses_torch(repo.root / "with"), uses_torch(repo.root / "without")) == (True, False)


def test_a_cmake_library_needs_no_torch_for_the_setup_py_beside_it(repo, cli):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(core NONE)"
    setup = "from torch.utils.cpp_extension import CppExtension"
    repo.write({"gpuyard.toml": "[backend.cpu]", "CMakeLists.txt": lists, "setup.py": setup})
    assert "packages: 1 built" in cli("build", "cpu", "--no-cache").stdout


def test_architectures_are_spelled_as_torch_does():
    names = ["sm_80", "sm_90a", "sm_120", "compute_120"]
    assert archs_value(list(map(parse_arch, names))) == "8.0;9.0a;12.0+PTX"


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (
            "__version__ = '2.8.0'\ncuda = '12.8'\nhip = None",
            "torch 2.8.0 in {} was built for cuda-12.8",
        ),
        ("__version__ = '2.9.0'\ncuda = None\nhip = '6.4.43484'", "was built for rocm-6.4"),
        ("__version__ = '2.9.0+cpu'\ncuda = None", "was built for cpu"),
        (None, "{} has no torch"),
    ],
)
def test_a_torch_that_does_not_fit_is_refused_by_name(example, cli, tmp_path, version, message):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    if version:
        (torch := next(tmp_path.glob("env/lib/*/site-packages")) / "torch").mkdir()
        (torch / "__init__.py").write_text("raise SystemExit('too slow to import')")
        (torch / "version.py").write_text(version)
    done = cli("wheel", "cuda-13.2", "--offline", env={"VIRTUAL_ENV": tmp_path / "env"}, code=4)
    assert message.format(tmp_path / "env/bin/python") in done.stderr


@pytest.mark.sdk
@needs_torch
def test_the_example_becomes_a_wheel_for_the_users_torch(example, cli, tmp_path):
    made = cli("wheel", "cuda-13.2", "--json", env={"VIRTUAL_ENV": ENVIRONMENT}).json
    with zipfile.ZipFile(made["wheels"][0]["path"]) as wheel:
        wheel.extractall(site := tmp_path / "site")
    (module,) = site.rglob("*.so*")
    assert list(map(str, read_binary(module).archs)) == ["sm_80", "sm_90", "compute_90"]
    assert "Requires-Dist: torch==" in (site / "square-1.0.dist-info/METADATA").read_text()
    program = "import torch, square; square.square(torch.ones(2, 3))"
    done = subprocess.run(
        [f"{ENVIRONMENT}/bin/python", "-c", program], cwd=site, capture_output=True
    )
    assert b"RuntimeError: a tensor of shape [2, 3] is on cpu" in done.stderr


@pytest.mark.sdk
@needs_torch
def test_cmake_finds_the_users_torch(example, cli):
    example.write({"square/CMakeLists.txt": CMAKE})
    cli("build", "cuda-13.2", env={"VIRTUAL_ENV": ENVIRONMENT})
    (library,) = example.root.glob("build/*/prefix/lib/libsquare.so")
    assert list(map(str, read_binary(library).archs)) == ["sm_80", "sm_90", "compute_90"]


def test_init_adopts_an_extension_that_has_only_a_setup_py(repo, cli):
    shutil.copytree(EXAMPLE, repo.root, ignore=OWN_FILES, dirs_exist_ok=True)
    assert "next: nox -s build-cuda-" in cli("init").stdout
    assert "has no torch" in cli("wheel", "cuda", "--offline", code=4).stderr


@pytest.mark.sdk
@needs_torch
def test_a_project_that_asks_torch_for_a_gpu_gets_the_cells(repo, cli):
    setup = """
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension

        sources = ["op.cpp"]
        if torch.cuda.is_available() and torch.cuda.get_device_capability() == (10, 0):
            sources.append("kernel.cu")
        setup(name="op", version="1", py_modules=[], ext_modules=[CUDAExtension("op", sources)],
              cmdclass={"build_ext": BuildExtension})
    """
    # torch has no spelling for a family of GPUs.
    config = '[backend."cuda-13.2"]\narchs = ["100f"]\nglibc = "2.28"\n[package.op]\npath = "."'
    kernel = "__global__ void k%s(int* x) { *x = 1; }"
    files = {"setup.py": setup, "op.cpp": "int host() { return 1; }", "kernel.cu": kernel % ""}
    repo.write({"gpuyard.toml": config, **files})
    env = {"VIRTUAL_ENV": ENVIRONMENT}
    (cell,) = cli("build", "cuda", "--json", env=env).json["cells"]
    assert (cell["cache"]["hits"] + cell["cache"]["misses"], cell["cache"]["uncacheable"]) == (2, 0)

    repo.write({"kernel.cu": kernel % (name := os.urandom(8).hex())})
    (cell,) = cli("build", "cuda", "--json", env=env).json["cells"]
    assert (cell["cache"]["hits"], cell["cache"]["misses"]) == (0, 1)
    (module,) = repo.root.glob("build/*/prefix/lib/python/op.*.so")
    assert name.encode() in module.read_bytes()
    assert list(map(str, read_binary(module).archs)) == ["sm_100f"]
