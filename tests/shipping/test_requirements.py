"""The versions that a wheel requires of NVIDIA's wheels and of torch."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuyard.elf.reader import read_dynamic_symbols
from gpuyard.errors import AuditError
from gpuyard.model.workspace import load_workspace
from gpuyard.shipping.interfaces import FOLDER, Difference, Interface, bounds, interface_of
from gpuyard.shipping.pins import overlap, pins_of
from gpuyard.shipping.requirements import Externals
from gpuyard.store.store import Store
from gpuyard.toolchain.prepare import prepare_toolchains
from gpuyard.toolchain.python import Torch
from gpuyard.vendors.cuda.wheels import wheel_of

ENVIRONMENT = os.environ.get("TEST_TORCH_ENVIRONMENT", "")
needs_torch = pytest.mark.skipif(
    not ENVIRONMENT, reason="TEST_TORCH_ENVIRONMENT names no environment with torch for CUDA 13"
)
# It links torch, and takes none of its headers, which are slow to compile.
SETUP = """
    import importlib.util, os
    from setuptools import Extension, setup
    if False:
        from torch.utils.cpp_extension import CppExtension
    folder = os.path.dirname(importlib.util.find_spec("torch").origin) + "/lib"
    module = Extension("op", ["op.cpp"], libraries={libraries}, library_dirs=[folder])
    setup(name="op", version="1", py_modules=[], ext_modules=[module], install_requires={requires})
"""


@pytest.mark.parametrize(
    ("wheel", "linked", "needs", "expected"),
    [
        ("nvidia-cuda-runtime", "13.2.86", "cudaMalloc", ("13.0", "14")),
        ("nvidia-cuda-runtime", "13.2.86", "cudaExecutionCtxDestroy", ("13.1", "14")),
        ("nvidia-nvjitlink", "13.2.86", "__nvJitLinkCreate_13_2", ("13.2", "14")),
        ("nvidia-nvtx-cu12", "12.8.90", "libnvToolsExt.so.1", ("12.4", "12.9")),
        ("nvidia-cuda-nvrtc", "13.2.86", "libnvrtc-builtins.so.13.2", ("13.2", "13.3")),
        ("nvidia-cublas", "13.4.1.3", "cublasSgemm_v2", ("13.1", "14")),
        ("never-compared", "11.4.0.2", "anything", ("11.4", "12")),
    ],
)
def test_the_bounds_are_those_of_the_releases_that_have_what_is_needed(
    wheel, linked, needs, expected
):
    assert bounds(interface_of(wheel), linked, {needs}) == expected


RELEASES = st.tuples(st.just(13), st.integers(0, 3), st.integers(0, 3)).map(
    lambda it: ".".join(map(str, it))
)


@given(st.sets(RELEASES), st.sets(RELEASES), RELEASES)
def test_the_bounds_admit_the_linked_release_and_none_that_lacks_a_symbol(having, others, linked):
    interface = Interface(tuple(having | others), (Difference(tuple(having), ("f",)),))
    admitted = SpecifierSet(">={},<{}".format(*bounds(interface, linked, {"f"})))
    assert linked in admitted
    assert not list(admitted.filter(others - having - {linked}))


def test_each_table_is_of_a_wheel_that_can_be_required():
    files = ["libcudart.so.13", "libcublasLt.so.13", "libnvJitLink.so.13", "libcudnn_ops.so.9"]
    assert {wheel_of(it, (13,))[1] for it in files} <= {it.stem for it in FOLDER.iterdir()}


@pytest.mark.parametrize("name", ["libcublasmp.so.0", "libcusolverMp.so.0", "libcufftMp.so.11"])
def test_a_library_with_a_wheel_of_its_own_is_not_taken_for_the_toolkits(name):
    assert wheel_of(name, (13,)) is None


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("==13.0.88.*", ">=13.0,<14", True),
        ("==13.0.88.*", ">=13.2,<14", False),
        (">2.1", "<2.1.1", True),
        ("<2.11", "==2.11.*", False),
        ("==1", "==1+cu130", True),
        ("", "", True),
    ],
)
def test_two_specifiers_overlap_if_a_version_satisfies_both(one, other, expected):
    assert overlap(SpecifierSet(one), SpecifierSet(other)) == expected


def test_symbols_are_read_as_nm_reads_them():
    import _ctypes

    file = Path(getattr(_ctypes, "__file__", sys.executable)).resolve()
    lines = subprocess.check_output(["nm", "-D", file], text=True).splitlines()
    undefined = {line.split()[-1] for line in lines if line.split()[-2] == "U"}
    symbols = read_dynamic_symbols(file)
    assert symbols.imported == {name.partition("@")[0] for name in undefined}
    assert symbols.unversioned == {name for name in undefined if "@" not in name}


@needs_torch
def test_torchs_pins_are_followed_through_extras():
    (site,) = Path(ENVIRONMENT).glob("lib/*/site-packages")
    assert str(pins_of("torch", site)["nvidia-nvjitlink"]).startswith("==13.")


@pytest.mark.sdk
def test_the_floor_drops_to_torchs_pin_if_its_library_has_the_symbols(repo, tmp_path, home):
    def library(path, source):
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-xc", "-", "-shared", "-o", path], input=source.encode(), check=True)
        return path

    site, runtime = repo.root / "site", "nvidia-cuda-runtime-cu12"
    repo.write(
        {
            "gpuyard.toml": '[backend."cuda-12.9"]\narchs = ["80"]',
            "site/torch-2.4.dist-info/METADATA": f"Name: torch\nRequires-Dist: {runtime}==12.1.105",
            "site/nvidia_cuda_runtime_cu12-12.1.105.dist-info/METADATA": "Version: 12.1.105",
        }
    )
    library(site / "nvidia/cuda_runtime/lib/libcudart.so.12", "void cudaFree() {}")
    workspace, store = load_workspace(repo.root), Store(home)
    (toolchain,) = prepare_toolchains(workspace, [workspace.cell("cuda-12.9")], store)
    torch = Torch(str(site / "torch"), "2.4.0", {"cuda": "12.1"})
    externals = Externals(toolchain, torch, workspace.catalog, store)

    def required(function):
        module = library(tmp_path / "m.so", f"void {function}(); void f() {{ {function}(); }}")
        return externals.requirements([externals.supplier("libcudart.so.12")], [module], [])

    assert required("cudaFree") == [Requirement(f"{runtime}>=12.1.105,<13")]
    with pytest.raises(AuditError, match=r"==12\.1\.105, which lacks cudaMalloc"):
        required("cudaMalloc")


def build(repo, cli, source, libraries, requires, code=0):
    config = '[backend."cuda-13.2"]\narchs = ["80"]\nglibc = "2.28"\n[package.op]\npath = "."\n'
    setup = SETUP.format(libraries=libraries, requires=requires)
    repo.write({"gpuyard.toml": config, "setup.py": setup, "op.cpp": source})
    shutil.rmtree(repo.root / "dist", ignore_errors=True)  # it may hold another project's wheel
    done = cli("wheel", "cuda", "--json", env={"VIRTUAL_ENV": ENVIRONMENT}, code=code)
    if code:
        return done.stderr
    with zipfile.ZipFile(done.json["wheels"][0]["path"]) as wheel:
        (name,) = (it for it in wheel.namelist() if it.endswith("/METADATA"))
        lines = wheel.read(name).decode().splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("Requires-Dist")]


@pytest.mark.sdk
@needs_torch
def test_torchs_minor_version_is_required_unless_only_its_stable_abi_is_used(repo, cli):
    (site,) = Path(ENVIRONMENT).glob("lib/*/site-packages")
    minor = ".".join(next(site.glob("torch-*-info")).name[6:].split(".")[:2])
    cxx = "namespace at { int get_num_threads(); } int f() { return at::get_num_threads(); }"
    assert build(repo, cli, cxx, ["torch_cpu"], ["torch"]) == ["torch", f"torch=={minor}.*"]
    assert "the project requires torch<2" in build(repo, cli, cxx, ["torch_cpu"], ["torch<2"], 6)
    stable = """
        extern "C" int aoti_torch_dtype_float32(), cudaDeviceSynchronize();
        int f() { return aoti_torch_dtype_float32() + cudaDeviceSynchronize(); }
    """
    required = build(repo, cli, stable, ["torch_cpu", "cudart"], [])
    assert required == ["nvidia-cuda-runtime>=13.0,<14", f"torch>={minor}"]


@pytest.mark.sdk
@needs_torch
def test_a_floor_that_torchs_pins_rule_out_is_refused(repo, cli):
    (site,) = Path(ENVIRONMENT).glob("lib/*/site-packages")
    if not any(site.glob("nvidia_nvjitlink-13.[01].*")):
        pytest.skip("this torch is not for a toolkit before CUDA 13.2")
    source = "#include <nvJitLink.h>\nint f() { return nvJitLinkCreate(0, 0, 0); }"
    errors = build(repo, cli, source, ["nvJitLink"], [], 6)
    assert "needs nvidia-nvjitlink>=13.2,<14, but torch" in errors
    assert "lacks __nvJitLinkCreate_13_2" in errors
