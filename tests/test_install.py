"""gpuyard as users get it: a wheel made from the sdist, with no extra."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.projects import library

from gpuyard.cli.table import COMMANDS

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
IMPORT_WHAT_A_FETCH_NEEDS = """
from gpuyard.store.download import registries
print(registries.conda_channels({}), registries.debian_archives({}))
"""


def dependencies(name):
    for requirement in map(Requirement, distribution(name).requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield requirement.name
            yield from dependencies(requirement.name)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Its dependencies are links to this environment's, so that nothing is downloaded."""
    folder = tmp_path_factory.mktemp("plain")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(folder / "venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder / "venv"}))
    shutil.unpack_archive(next(folder.glob("*.whl")), site, "zip")
    # conan-server's older copy of Conan needs dateutil, and uv may have installed that copy last.
    for each in map(distribution, {*dependencies("gpuyard"), "python-dateutil", "six"}):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(each.locate_file(top))
    (folder / "venv/bin/ninja").symlink_to(Path(sys.executable).with_name("ninja"))
    return folder / "venv"


@pytest.fixture
def python(environment, repo):
    def run(*arguments, code=0):
        argv = [environment / "bin/python", *arguments]
        done = subprocess.run(argv, cwd=repo.root, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done

    repo.write({"gpuyard.toml": "[backend.cpu]\n[package.a]\n", **library("a")})
    return run


def test_a_first_build_needs_no_extra(python):
    assert "dist" in python("-m", "gpuyard", "--help").stdout
    python("-c", IMPORT_WHAT_A_FETCH_NEEDS)
    built = json.loads(python("-m", "gpuyard", "build", "cpu", "--no-cache", "--json").stdout)
    assert [Path(artifact["path"]).name for artifact in built["artifacts"]] == ["liba.so"]


def test_only_the_commands_that_name_an_extra_need_one(python):
    modules = [name.replace("-", "_") for name, it in COMMANDS.items() if not it.extra]
    python("-c", "".join(f"import gpuyard.cli.{name}\n" for name in [*modules, "on_host"]))


def test_tests_run_with_no_extra(python, repo):
    passing = "enable_testing()\nadd_test(NAME passes COMMAND true)"
    repo.write(library("a", cmake=passing))
    assert json.loads(python("-m", "gpuyard", "test", "cpu", "--json").stdout)["passed"] == 1


def test_the_installed_recipes_are_read_by_conan(python, repo):
    repo.write({"gpuyard.toml": '[backend.cpu]\nneeds = ["googletest"]\n'})
    fetch = python("-m", "gpuyard", "fetch-sdks", "--only", "cpu", "--offline", code=3)
    assert "googletest_1.16.0" in fetch.stderr


@pytest.mark.parametrize(
    ("command", "extra", "package"),
    [
        ("dist cpu", "ship", "patchelf"),
        ("wheel cpu", "ship", "auditwheel"),
        ("test cpu --wheel", "ship", "auditwheel"),
        ("publish cpu", "ship", "patchelf"),
        ("sbom cpu", "ship", "cyclonedx-python-lib"),
        ("lock tool 1 --conda tool", "lock", "py-rattler"),
    ],
)
def test_a_missing_extra_is_one_error_with_its_install_command(
    python, environment, command, extra, package
):
    error, hint = python("-m", "gpuyard", *command.split(), code=4).stderr.splitlines()
    assert error.endswith(f'needs gpuyard\'s extra "{extra}"')
    assert f"{environment}/bin/python -m pip install " in hint
    assert f"'{package}>=" in hint and "gpuyard[" not in hint
