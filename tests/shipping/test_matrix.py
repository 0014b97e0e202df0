"""Wheels for several Pythons, torches and backends, and their tests in a clean environment."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpuyard.errors import ToolchainError
from gpuyard.model.cells import Backend
from gpuyard.shipping.labels import Labels
from gpuyard.store import sites
from gpuyard.store.store import Store
from gpuyard.toolchain.torches import torch_requirement

HERE = f"3.{sys.version_info.minor}"
CPU = '[backend.cpu]\n[package.ext]\npath = "."\n'
MODULE = """
#include <Python.h>
int answer(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_ext"};
PyMODINIT_FUNC PyInit__ext(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", answer());
  PyModule_AddIntConstant(module, "headers", PY_MINOR_VERSION);
  return module;
}
"""
ANSWER = "int answer(void) { return 42; }"
TESTS = """
import importlib.util, os
import ext, helper, torch

def test_the_module_calls_the_torch_that_it_was_built_against():
    assert ext.answer == int(torch.__version__.split(".")[1])

def test_only_requirements_are_there():
    assert "site-packages" in ext.__file__
    assert not importlib.util.find_spec("conan") and not importlib.util.find_spec("stranger")
"""


def project(source=ANSWER, head="", extension="", setup=""):
    return {
        "gpuyard.toml": CPU,
        "ext/__init__.py": "from ext._ext import answer, headers",
        "module.c": MODULE + source,
        "setup.py": f"from setuptools import Extension, setup\n{head}\n"
        f"module = Extension('ext._ext', ['module.c'], {extension})\n"
        f"setup(name='ext', version='1.0', packages=['ext'], ext_modules=[module], {setup})",
    }


def write_wheel(folder, name, version, files, requires=(), platform="any"):
    info = f"{name}-{version}.dist-info"
    lines = "".join(f"Requires-Dist: {it}\n" for it in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{lines}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-{platform}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{it},,\n" for it in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(
        path := folder / f"{name}-{version}-py3-none-{platform}.whl", "w"
    ) as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
    return path


def write_torch(folder, version):
    """A torch whose one function returns its minor version."""
    source, library = f"int answer(void) {{ return {version.split('.')[1]}; }}", folder / "lib.so"
    argv = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libc10.so", "-o", library]
    subprocess.run(argv, input=source, text=True, check=True)
    files = {
        "torch/__init__.py": "from torch.version import __version__",
        "torch/version.py": f"__version__ = '{version}'",
        "torch/utils/__init__.py": "",
        "torch/utils/cpp_extension.py": "LIB = __file__.rsplit('/', 2)[0] + '/lib'",
        "torch/lib/libc10.so": library.read_bytes(),
    }
    return write_wheel(folder, "torch", version, files)


def machine(folder, *wheels):
    """Make a Python that has only these wheels."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    for wheel in wheels:
        shutil.unpack_archive(wheel, next(folder.glob("lib/*/site-packages")), "zip")
    return folder / "bin/python"


def backend(name):
    vendor, _, version = name.partition("-")
    return Backend(vendor, version)


OFFERED = "2.8.0 2.9.0 2.9.1 2.9.0+cpu 2.9.0+cu126 2.9.0+cu128 2.9.1+cu130 2.9.0+rocm6.4"


@pytest.mark.parametrize(
    ("name", "version", "taken"),
    [
        ("cuda-12.9", "2.9", "2.9.0+cu128"),
        ("cuda-12.6", "2.9", "2.9.0+cu126"),
        ("cuda-12.4", "2.9", "2.9.0+cu126"),
        ("cuda-13.2", "2.9", "2.9.1+cu130"),
        ("cuda-13.2", "2.9.0", "2.9.0"),
        ("cuda-13.2", "2.8", "2.8.0"),
        ("rocm-6.4", "2.9", "2.9.0+rocm6.4"),
        ("cpu", "2.9", "2.9.0+cpu"),
    ],
)
def test_the_backend_chooses_among_the_builds_of_torch(name, version, taken):
    offered = list(map(Version, OFFERED.split()))
    requirement = Requirement(torch_requirement(version, backend(name), offered))
    assert str(max(requirement.specifier.filter(offered))) == taken


def test_an_index_without_a_fitting_torch_is_refused_before_a_download():
    with pytest.raises(ToolchainError, match=r"no torch 2.9 for rocm-7.2 .* has 2.9.0\+cu128"):
        torch_requirement("2.9", backend("rocm-7.2"), [Version("2.9.0+cu128")])


@pytest.mark.parametrize(
    ("name", "torches", "others", "unlabelled", "torch", "label"),
    [
        ("cuda-13.0", ["2.14"], False, False, "2.14", ""),
        ("cuda-13.0", [], True, False, "", "cu130"),
        ("rocm-7.2", ["2.14"], True, False, "2.14", "rocm7.2torch2.14"),
        ("cpu", ["2.9", "2.14"], False, False, "2.9", "cputorch2.9"),
        ("cuda-13.0", ["2.9", "2.14"], True, True, "2.14", ""),
        ("cuda-13.0", ["2.9", "2.14"], True, True, "2.9", "cu130torch2.9"),
    ],
)
def test_labels_are_spelled_as_torchs(name, torches, others, unlabelled, torch, label):
    assert Labels(backend(name), frozenset(torches), others, unlabelled).of(torch) == label


@pytest.mark.quick
@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('python = ["latest"]', "not a version of Python"),
        ('torch = ["2.14+cu130"]', "not a version of torch"),
        ('unlabelled = "cuda-13.2"', 'unknown backend "cuda-13.2"'),
    ],
)
def test_a_bad_matrix_is_refused(repo, cli, table, message):
    repo.write({"gpuyard.toml": f"[backend.cpu]\n[wheel]\n{table}"})
    assert message in cli("matrix", code=2).stderr


def test_sites_share_the_libraries_that_fit_and_pip_replaces_the_others(tmp_path):
    platform = f"linux_{os.uname().machine}"
    for name, version in [("blas", "1"), ("damaged", "1"), ("fft", "1"), ("fft", "2")]:
        write_wheel(tmp_path, name, version, {f"gpu/{name}.so": version}, platform=platform)
    write_wheel(tmp_path, "pure", "1", {"pure.py": ""})
    store, first, second = Store(tmp_path / "home"), tmp_path / "first", tmp_path / "second"
    pythons = [sites.make_environment(sys.executable, it) for it in (first, second)]
    pip = ["install", "--no-index", f"--find-links={tmp_path}", "blas", "damaged"]
    sites.run_pip(store, pythons[0], [*pip, "fft==1", "pure"], "install")
    (sites.site_packages(first) / "gpu/damaged.so").unlink()

    sites.share_libraries(first, second)
    sites.run_pip(store, pythons[1], [*pip, "fft==2"], "install")

    old, new = map(sites.site_packages, (first, second))
    assert (new / "gpu/blas.so").samefile(old / "gpu/blas.so")
    assert [(it / "gpu/fft.so").read_text() for it in (old, new)] == ["1", "2"]
    assert (new / "gpu/damaged.so").read_text() == "1"
    assert not (new / "pure.py").exists()


@pytest.mark.sdk
def test_two_torches_from_the_index_to_a_machine_that_has_none(repo, cli, tmp_path):
    (index := tmp_path / "index").mkdir()
    old, new = (write_torch(index, version) for version in ("0.90.1", "0.91.0+cpu"))
    write_wheel(index, "torch", "0.91.0+cu130", {})
    write_wheel(index, "helper", "0.0.0.1", {"helper.py": ""})
    stranger = write_wheel(tmp_path, "stranger", "1", {"stranger.py": ""})
    files = project(
        "", "from torch.utils.cpp_extension import LIB", "libraries=['c10'], library_dirs=[LIB]"
    )
    config = 'wheel.test_requires = ["helper==0.0.0.1"]\n[wheel]\ntorch = ["0.90", "0.91"]'
    repo.write(files | {"gpuyard.toml": CPU + config, "tests/test_ext.py": TESTS})
    home = tmp_path / "own home"
    env = {"GPUYARD_HOME": home, "PIP_FIND_LINKS": index}

    made = cli("wheel", "cpu", "--json", "--output=out", env=env).json["wheels"]
    assert [(it["python"], it["torch"]) for it in made] == [(HERE, "0.90"), (HERE, "0.91")]
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", "-f", index, "-f"]
    chosen = subprocess.check_output([*pip, repo.root / "out", "ext==1.0+cputorch0.90"], text=True)
    assert "Would install ext-1.0+cputorch0.90 torch-0.90.1" in chosen

    packed = cli("bundle", "cpu", "--wheel", "--output=tests.pyz", env=env)
    assert "installing torch" not in packed.stderr
    with zipfile.ZipFile(bundle := repo.root / "tests.pyz") as opened:
        assert not [name for name in opened.namelist() if "libc10" in name]

    def run(python, *flags, **variables):
        argv, env = [python, bundle, *flags], os.environ | {"PIP_NO_INDEX": "1"} | variables
        return subprocess.run(argv, env=env, capture_output=True, text=True)

    done = run(machine(tmp_path / "fits", new, stranger))
    assert done.returncode == 0 and "2 passed, 0 failed" in done.stdout, done.stderr
    assert "torch0.90] is not tested: it needs torch==0.90.*, not 0.91.0+cpu" in done.stderr
    done = run(machine(tmp_path / "bare"))
    assert done.returncode == 7 and "torch==0.90.*, which is not installed" in done.stderr
    done = run(sys.executable, "--install", PIP_FIND_LINKS=str(index))
    assert done.returncode == 0 and "4 passed, 0 failed" in done.stdout, done.stderr

    old.unlink()
    repo.write({"module.c": MODULE.replace("answer())", "answer() + 1)")})
    failed = cli("test", "cpu", "--wheel", "--torch=0.90", "--offline", env=env, code=1)
    assert "1 passed, 1 failed" in failed.stdout

    repo.write({"gpuyard.toml": CPU + '[wheel]\ntorch = ["0.91"]'})
    cli("gc", "--days=0", env=env)
    assert [site.name[:10] for site in home.glob("sites/*")] == ["torch-0.91"]


@pytest.mark.sdk
def test_an_abi3_wheel_is_built_once_with_the_python_of_its_tag(repo, cli, tmp_path):
    limited = "py_limited_api=True, define_macros=[('Py_LIMITED_API', '0x030A0000')]"
    tag = "options={'bdist_wheel': {'py_limited_api': 'cp310'}}"
    repo.write(project(extension=limited, setup=tag))
    (wheel,) = cli("wheel", "cpu", f"--python=3.14,{HERE}", "--json").json["wheels"]
    assert "-cp310-abi3-" in wheel["path"] and wheel["python"] == "3.10"
    python = machine(tmp_path / "user", wheel["path"])
    assert subprocess.check_output([python, "-c", "import ext; print(ext.headers)"]) == b"10\n"


@pytest.mark.sdk
def test_the_oldest_and_a_free_threaded_python_run_the_tests(repo, cli):
    tests = "import sys, ext\ndef test_it(): assert ext.headers == sys.version_info.minor"
    config = CPU + '[wheel]\npython = ["3.14t", "3.10"]'
    repo.write(project() | {"gpuyard.toml": config, "tests/test_ext.py": tests})
    lines = [line.split()[:3] for line in cli("test", "cpu", "--wheel").stdout.splitlines()]
    assert lines[:2] == [["ext[3.10]", "1", "passed"], ["ext[3.14t]", "1", "passed"]]


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "undefined symbol: answer"),
        ("int answer(void) { abort(); }", "it ended Python (Aborted)"),
    ],
)
def test_a_wheel_that_does_not_load_is_not_kept(repo, cli, source, message):
    repo.write(project(source))
    assert message in cli("wheel", "cpu", code=6).stderr
    assert not (repo.root / "dist").exists()


@pytest.mark.sdk
def test_a_wheel_that_does_not_load_ends_the_next_build(repo, cli, tmp_path):
    (index := tmp_path / "index").mkdir()
    for version in ("0.90.0", "0.91.0"):
        write_torch(index, version)
    head = "import time, torch.utils.cpp_extension\n"
    head += "if torch.__version__ == '0.91.0': time.sleep(120); raise SystemExit('not ended')"
    repo.write(project("", head))
    env = {"GPUYARD_HOME": tmp_path / "own home", "PIP_FIND_LINKS": index}
    failed = cli("wheel", "cpu", "--torch=0.90,0.91", env=env, code=6)
    assert "undefined symbol: answer" in failed.stderr


@pytest.mark.sdk
def test_ctrl_c_does_not_wait_for_a_requirement_of_the_wheel(repo):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/slow-1-py3-none-any.whl"
        repo.write(project(setup=f"install_requires=['slow @ {address}']"))
        silent.settimeout(300)
        with subprocess.Popen(
            [sys.executable, "-m", "gpuyard", "wheel", "cpu"],
            cwd=repo.root,
            env=os.environ | {"PIP_DEFAULT_TIMEOUT": "300", "no_proxy": "127.0.0.1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as child:
            try:
                with silent.accept()[0] as pip:
                    child.send_signal(signal.SIGINT)
                    assert child.wait(30) == 130
                    pip.settimeout(30)
                    while pip.recv(4096):  # until pip has ended
                        pass
            finally:
                child.kill()


@pytest.mark.sdk
def test_wheels_come_from_the_source_archive_and_replace_no_other_cells(repo, cli):
    config = CPU + '[backend."cuda-13.2"]\n'
    repo.write(project('#include "answer.h"') | {"answer.h": ANSWER, "gpuyard.toml": config})
    assert "answer.h" in cli("wheel", "cpu", "--sdist", code=5).stderr

    repo.write({"MANIFEST.in": "include answer.h"})
    before = set(repo.root.iterdir())
    made = cli("wheel", "cpu", "--sdist", "--json", "--output=build/out").json
    assert set(repo.root.iterdir()) == before
    wheel, sdist = (Path(made[kind][0]["path"]) for kind in ("wheels", "sdists"))
    assert wheel.name.startswith("ext-1.0+cpu-") and sdist.name == "ext-1.0.tar.gz"
    with tarfile.open(sdist) as opened:
        assert not [name for name in opened.getnames() if "/build" in name]

    kept = wheel.read_bytes()
    refused = cli("wheel", "cpu", "--build-type=Debug", "--output=build/out", code=2)
    assert "was made for cpu-release" in refused.stderr and wheel.read_bytes() == kept


@pytest.mark.sdk
def test_a_wheel_is_replaced_by_the_torch_that_built_it_whatever_it_requires(repo, cli, tmp_path):
    old, new = (
        f"--python={machine(tmp_path / version, write_torch(tmp_path, version))}"
        for version in ("0.90.1", "0.91.0")
    )
    head = "from torch.utils.cpp_extension import LIB"
    repo.write(project("", head, "libraries=['c10'], library_dirs=[LIB]"))
    cli("wheel", "cpu", old)
    repo.write(project(ANSWER, head))  # which requires no version of torch
    cli("wheel", "cpu", old)
    assert "made for cpu-release and torch 0.90" in cli("wheel", "cpu", new, code=2).stderr


@pytest.mark.sdk
def test_without_an_active_torch_a_build_and_its_tests_take_the_configs(repo, cli, tmp_path):
    (index := tmp_path / "index").mkdir()
    write_torch(index, "0.91.0+cpu")
    files = project(
        "", "from torch.utils.cpp_extension import LIB", "libraries=['c10'], library_dirs=[LIB]"
    )
    tests = """
        import ctypes, torch
        def test_answer():
            ctypes.CDLL(f"{torch.__path__[0]}/lib/libc10.so")  # as a real torch does
            import ext
            assert ext.answer == 91
    """
    config = CPU + '[wheel]\ntorch = ["0.9", "0.91"]'
    repo.write(files | {"gpuyard.toml": config, "tests/test_ext.py": tests})
    machine(tmp_path / "env")
    env = {"GPUYARD_HOME": tmp_path / "own home", "PIP_FIND_LINKS": index}
    env["VIRTUAL_ENV"] = tmp_path / "env"
    assert cli("test", "cpu", "--json", env=env).json["passed"] == 1
    assert "0 built, 1 up to date" in cli("build", "cpu", "--offline", env=env).stdout
    assert "has no torch" in cli("develop", "cpu", env=env, code=4).stderr
