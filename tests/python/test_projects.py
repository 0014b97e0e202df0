import os
import shutil
import subprocess
import sys
import zipfile
from uuid import uuid4

import pytest

from gpuyard.audit.binary import read_binary
from gpuyard.systems.python.system import PythonProject

CPU = '[backend.cpu]\n[package.ext]\npath = "."\n'
CUDA = '[backend."cuda-13.2"]\narchs = ["90"]\nglibc = "2.28"\n[package.ext]\npath = "."\n'
SOURCES = {
    "answer.h": "#define ANSWER 42",
    "module.c": """
        #include <Python.h>
        #include "answer.h"
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native"};
        PyMODINIT_FUNC PyInit__native(void) {
          PyObject* module = PyModule_Create(&definition);
          PyModule_AddIntConstant(module, "answer", ANSWER);
          return module;
        }
    """,
    "ext/__init__.py": "from ext._native import answer",
    "conftest.py": "",  # so pytest puts the source, which lacks the module, first on sys.path
    "tests/test_answer.py": "import ext\ndef test_answer():\n    assert ext.answer == 42",
}
SETUP = """
from setuptools import Extension, setup
setup(name="ext", version="1", packages=["ext"], ext_modules=[Extension("ext._native", ["module.c"])])
"""  # noqa: E501
CMAKE = """
cmake_minimum_required(VERSION 3.25)
project(${SKBUILD_PROJECT_NAME} C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
python_add_library(_native MODULE WITH_SOABI module.c)
install(TARGETS _native DESTINATION ext)
"""


def pyproject(requirement, back_end):
    return f"""
        [build-system]
        requires = ["{requirement}"]
        build-backend = "{back_end}"
        [project]
        name = "ext"
        version = "1"
    """


SCIKIT = pyproject("scikit-build-core", "scikit_build_core.build")
PROJECTS = {
    "setuptools": {"setup.py": SETUP},
    "scikit-build-core": {"pyproject.toml": SCIKIT, "CMakeLists.txt": CMAKE},
    "meson-python": {
        "pyproject.toml": pyproject("meson-python", "mesonpy"),
        "meson.build": """
            project('ext', 'c')
            py = import('python').find_installation(pure: false)
            py.extension_module('_native', 'module.c', install: true, subdir: 'ext')
            py.install_sources('ext/__init__.py', subdir: 'ext')
        """,
    },
}


class Venv:
    """An environment with nothing in it, not even pytest."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.site, self.active = next(folder.glob("lib/*/site-packages")), {"VIRTUAL_ENV": folder}
        self._python = folder / "bin/python"

    def run(self, code, cwd="/"):
        return subprocess.check_output([self._python, "-Bc", code], cwd=cwd, text=True).strip()

    def add_old_copy(self):
        for name, text in {
            "ext/__init__.py": "answer = 42",
            "ext-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: ext\nVersion: 0\n",
            "ext-0.dist-info/RECORD": "ext/__init__.py,,\n",
        }.items():
            (self.site / name).parent.mkdir(exist_ok=True)
            (self.site / name).write_text(text)


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path / "env")


def new_answer():
    """Return a value that no earlier run has left in the cache."""
    return int.from_bytes(os.urandom(3)) + 100


@pytest.mark.sdk
@pytest.mark.parametrize("back_end", PROJECTS)
def test_an_edit_is_compiled_without_the_back_end_and_tested(repo, cli, venv, back_end):
    repo.write({"gpuyard.toml": CPU, **SOURCES, **PROJECTS[back_end]})
    cli("develop", "cpu", env=venv.active)
    assert venv.run("import ext; print(ext.answer)", cwd=repo.root) == "42"

    repo.write({"answer.h": f"#define ANSWER {(answer := new_answer())}"})
    done = cli("develop", "cpu", "--explain", env=venv.active)
    assert "ext is built again: answer.h changed" in done.stderr
    assert "cache: 0 hits, 1 misses\n" in done.stdout
    assert "build_wheel" not in next(repo.root.glob("build/*/logs/ext.log")).read_text()
    assert venv.run("import ext; print(ext.answer)") == str(answer)

    repo.write({"ext/__init__.py": "from ext._native import answer\nanswer += 1"})
    assert venv.run("import ext; print(ext.answer)") == str(answer + 1)
    failed = cli("test", "cpu", "--explain", env=venv.active, code=1)
    assert "ext is built again: ext/__init__.py changed" in failed.stderr
    assert f"assert {answer + 1} == 42" in failed.stderr


@pytest.mark.sdk
def test_tests_programs_and_bundles_get_what_was_built_and_no_older_copy(repo, cli, venv, tmp_path):
    repo.write({"gpuyard.toml": CPU, **SOURCES, "setup.py": SETUP, "answer.h": "#define ANSWER 7"})
    repo.write({"tests/test_python.py": "def test_python():\n    import only_in_venv"})
    venv.add_old_copy()
    (venv.site / "only_in_venv.py").touch()
    tested = cli("test", "cpu", "--json", env=venv.active, code=1)
    assert (tested.json["passed"], tested.json["failed"]) == (1, 1)
    assert "assert 7 == 42" in tested.stderr

    program = [sys.executable, "-Pc", "import ext; print(ext.answer)"]
    assert cli("run", "cpu", "--", *program, env=venv.active).stdout == "7\n"
    cli("bundle", "cpu", "--output", bundle := tmp_path / "tests.pyz", env=venv.active)
    repo.root.rename(tmp_path / "gone")
    ran = subprocess.run([sys.executable, bundle, "--filter=answer"], capture_output=True)
    assert b"assert 7 == 42" in ran.stderr


def test_a_cmake_package_may_not_test_an_installed_copy(repo, cli, venv):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(ext NONE)"
    files = {"gpuyard.toml": CPU + 'system = "cmake"', "pyproject.toml": SCIKIT}
    repo.write({**files, "CMakeLists.txt": lists})
    repo.write({"tests/test_answer.py": SOURCES["tests/test_answer.py"]})
    venv.add_old_copy()
    done = cli("test", "cpu", "--offline", "--no-cache", env=venv.active, code=1)
    assert "an installed copy and not what was built" in done.stdout + done.stderr


@pytest.mark.sdk
def test_what_setup_py_reads_or_post_processes_is_never_stale(repo, cli):
    setup = """
        from pathlib import Path
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext

        class Build(build_ext):
            def run(self):
                super().run()
                Path(self.build_lib, "ext/built.txt").write_text(Path("answer.h").read_text())

        module = Extension("ext._native", ["module.c"])
        version = Path("module.c").read_text().rpartition("//")[2].strip()
        setup(name="ext", version=version, packages=["ext"], ext_modules=[module],
              cmdclass={"build_ext": Build})
    """
    source = SOURCES["module.c"].rstrip()
    repo.write({"gpuyard.toml": CPU, **SOURCES, "setup.py": setup, "module.c": f"{source} // 1"})
    cli("build", "cpu")
    (site,) = repo.root.glob("build/*/prefix/lib/python")
    repo.write({"answer.h": "#define ANSWER 43"})
    cli("build", "cpu")
    assert (site / "ext/built.txt").read_text() == "#define ANSWER 43"
    code = "import ext; print(ext.answer)"
    assert subprocess.check_output([sys.executable, "-Bc", code], cwd=site) == b"43\n"

    repo.write({"module.c": f"{source} // 2"})
    assert "ext starts clean: module.c changed" in cli("build", "cpu", "--explain").stderr
    assert [path.name for path in site.glob("*.dist-info")] == ["ext-2.dist-info"]


@pytest.mark.sdk
def test_a_setup_py_that_runs_the_toolkits_nvcc_gets_the_cache_and_the_archs(repo, cli):
    setup = """
        import os, subprocess
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext

        class Build(build_ext):
            def build_extension(self, module):
                os.makedirs(self.build_temp, exist_ok=True)
                module.extra_objects = [f"{self.build_temp}/kernel.o"]
                nvcc = [f"{os.environ['CUDA_HOME']}/bin/nvcc", "-Xcompiler=-fPIC", "-arch=sm_80"]
                subprocess.check_call([*nvcc, "-c", "kernel.cu", "-o", *module.extra_objects])
                super().build_extension(module)

        assert os.environ["FORCE_CUDA"] == "1"
        module = Extension("ext._native", ["module.c"], libraries=["cudart"])
        setup(name="ext", version="1", packages=["ext"], ext_modules=[module],
              cmdclass={"build_ext": Build})
    """
    files = {"setup.py": setup, "kernel.cu": "__global__ void k(int* x) { *x = 1; }"}
    repo.write({"gpuyard.toml": CUDA + "force_archs = true", **SOURCES, **files})
    (cell,) = cli("build", "cuda", "--json").json["cells"]
    assert (cell["cache"]["hits"] + cell["cache"]["misses"], cell["cache"]["uncacheable"]) == (2, 0)
    (module,) = repo.root.glob("build/*/prefix/lib/python/ext/*.so")
    assert list(map(str, read_binary(module).archs)) == ["sm_90"]
    assert cli("check-includes", "cuda", "--json").json["sources"] == 2

    repo.write({"kernel.cu": f"__global__ void k{uuid4().hex}() {{}}"})  # in no earlier run's cache
    wheels = cli("wheel", "cuda", "--python=3.10,3.14")
    assert "device slices: 0 hits, 1 misses" in wheels.stderr

    # A library that comes prebuilt need not hold the cell's architectures.
    shutil.copy(module, repo.root / "ext/libprebuilt.so")
    packed = SETUP.replace("packages=", 'package_data={"ext": ["*.so"]}, packages=')
    repo.write({"setup.py": packed})
    (cell,) = cli("build", "cuda", "--archs=80", "--json").json["cells"]
    assert [it["archs"] for it in cell["artifacts"] if "prebuilt" in it["path"]] == [["sm_90"]]


@pytest.mark.sdk
def test_a_released_wheel_may_not_stand_for_the_sources(repo, cli):
    repo.write({"gpuyard.toml": CPU, **SOURCES, "setup.py": SETUP})
    cli("build", "cpu")
    (site,) = repo.root.glob("build/*/prefix/lib/python")
    shutil.make_archive(repo.root / "released", "zip", site)
    setup = """
        import os, shutil
        from setuptools import setup
        from setuptools.command.bdist_wheel import bdist_wheel

        class Fetch(bdist_wheel):
            def run(self):
                os.makedirs(self.dist_dir, exist_ok=True)
                shutil.copy("released.zip", f"{self.dist_dir}/ext-1-py3-none-linux_x86_64.whl")

        setup(name="ext", version="1", packages=["ext"], cmdclass={"bdist_wheel": Fetch})
    """
    repo.write({"setup.py": setup, "answer.h": "#error broken"})
    for command in ("test", "wheel"):
        assert "ready-made wheel, whose _native" in cli(command, "cpu", code=5).stderr


@pytest.mark.sdk
def test_config_settings_reach_the_back_end(repo, cli, tmp_path):
    settings = 'glibc = "2.28"\n[package.ext]\nwheel.config_settings."wheel.exclude" = ["*.py"]'
    config = CPU.replace("[package.ext]", settings)
    repo.write({"gpuyard.toml": config, **SOURCES, **PROJECTS["scikit-build-core"]})
    (wheel,) = cli("wheel", "cpu", "--json").json["wheels"]
    names = zipfile.ZipFile(wheel["path"]).namelist()
    assert any("ext/_native" in name for name in names)
    assert "ext/__init__.py" not in names


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": ""}, True),
        ({"pyproject.toml": "[tool.ruff]"}, False),
        ({"setup.py": "", "CMakeLists.txt": "project(a)"}, False),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "nanobind_add_module(a a.cpp)"}, True),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "", "src/a/__init__.py": ""}, True),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "add_library(a a.cpp)"}, False),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "if(SKBUILD)\ninstall(EXPORT a)"}, False),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": f"{CMAKE}\ninclude(CTest)"}, True),
    ],
)
def test_the_files_decide_whether_the_back_end_builds_a_package(repo, files, expected):
    assert PythonProject.claims(repo.write(files)) == expected


@pytest.mark.quick
def test_develop_says_what_it_lacks(repo, cli):
    nothing = {"VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    repo.write({"gpuyard.toml": CPU, "setup.py": SETUP})
    assert "environment is active" in cli("develop", "cpu", env=nothing, code=4).stderr
    repo.write({"CMakeLists.txt": ""})
    assert 'set system = "python"' in cli("develop", "cpu", code=2).stderr


@pytest.mark.quick
def test_presets_pass_over_a_project_without_cmake(repo, cli):
    config = CPU.replace('"."', '"ext"') + '[package.core]\npath = "core"'
    repo.write({"gpuyard.toml": config, "ext/setup.py": "", "core/CMakeLists.txt": ""})
    assert cli("presets").stdout == "wrote core/CMakePresets.json\n"


def test_building_after_an_edit_imports_nothing_that_only_downloads_need():
    code = "import sys, gpuyard.cli.build, gpuyard.cli.develop; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"requests", "pypi_simple", "build", "conan"}.isdisjoint(imported)
