"""Plain pytest, `gpuyard test` and a bundle must find the same tests, and fail the same ones."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.plans import Run, make_bundle, read_cases

from gpuyard.testing.pytest_scope import find_pytest_scope

pytestmark = pytest.mark.slow

NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
GREEN, RED = "def test_green(): pass", "def test_red(): assert False"
WARNS = "import warnings\ndef test_warns(): warnings.warn('old')"
LAYOUTS = {
    "default names": {
        "tests/a_test.py": RED,
        "tests/test_b.py": GREEN,
        "tests/test_c.txt": ">>> 1 + 1\n3\n",
        "python/pkg/test_d.py": "def test_beside(cache): pass",
    },
    "own names and paths": {
        "tox.ini": "[pytest]\npython_files = check_*.py\ntestpaths = checks",
        "checks/check_a.py": RED,
        "other/check_b.py": GREEN,
    },
    "doctests": {
        "setup.cfg": "[tool:pytest]\naddopts = --doctest-modules",
        "module.py": '"""\n>>> 1\n2\n"""',
    },
    "files that options choose": {
        "pytest.ini": "[pytest]\naddopts = --doctest-glob=*.md -o python_files=check_*.py",
        "docs/guide.md": ">>> 1\n2\n",
        "tests/check_a.py": GREEN,
    },
    "a file named beside a conftest's option": {
        "pytest.ini": "[pytest]\naddopts = tests/checks.py --slow",
        "tests/conftest.py": "def pytest_addoption(parser): parser.addoption('--slow', nargs='?')",
        "tests/checks.py": RED,
    },
    "a conftest above": {
        "conftest.py": "def pytest_runtest_call(item): assert 'green' not in item.name",
        "tests/test_a.py": GREEN,
    },
    "a failed session": {
        "tests/conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1",
        "tests/test_a.py": GREEN,
    },
    "one name twice": {
        "tests/conftest.py": """
            import pytest

            class Row(pytest.Item):
                def runtest(self): assert self.good

            class Table(pytest.File):
                def collect(self):
                    for word in self.path.read_text().split():
                        row = Row.from_parent(self, name="row")
                        row.good = word == "good"
                        yield row

            def pytest_collect_file(file_path, parent):
                if file_path.suffix == ".rows":
                    return Table.from_parent(parent, path=file_path)
        """,
        "tests/a.rows": "bad good",
    },
}


def plain_pytest(folder, junit):
    """Return its exit code, and how many tests passed and failed."""
    command = [sys.executable, "-m", "pytest", f"--junitxml={junit}", "-ocache_dir=" + f"{junit}.d"]
    done = subprocess.run(command, cwd=folder, env=os.environ | NO_PLUGINS, capture_output=True)
    suite = ElementTree.parse(junit).find("testsuite")
    failed = int(suite.get("failures")) + int(suite.get("errors"))
    return done.returncode, int(suite.get("tests")) - failed, failed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_verdict_is_that_of_pytest(repo, tmp_path, layout):
    repo.write(LAYOUTS[layout])
    code, passed, failed = plain_pytest(repo.root, tmp_path / "plain.xml")
    bundle = make_bundle(repo.root, vendor="cpu")
    shutil.rmtree(repo.root)
    run = Run(bundle)
    assert code == 1
    assert (run.code, run.counts) == (code, (passed, failed or 1, 0))


def test_the_settings_of_the_repository_hold_for_its_packages(repo, cli, tmp_path):
    repo.write(
        {
            "gpuyard.toml": "[backend.cpu]\n[package.a]",
            "pyproject.toml": '[tool.pytest.ini_options]\nfilterwarnings="error"\ntestpaths="x"',
            "packages/a/CMakeLists.txt": "cmake_minimum_required(VERSION 3.25)\nproject(a NONE)",
            "packages/a/tests/test_a.py": f"{WARNS}\n{GREEN}",
        }
    )
    assert plain_pytest(repo.root / "packages/a", tmp_path / "plain.xml") == (1, 1, 1)
    here = cli("test", "cpu", "--no-cache", "--json", env=NO_PLUGINS, code=1).json
    cases = {
        "test_a.py::test_warns": "failure: UserWarning: old",
        "test_a.py::test_green": "passed",
    }
    assert read_cases(here["junit"]) == cases
    cli("bundle", "cpu", "--no-cache", "--output", tmp_path / "a.pyz")
    shutil.rmtree(repo.root)
    assert Run(tmp_path / "a.pyz").cases == cases


def test_settings_that_ask_for_xdist_lose_no_test(repo):
    repo.write({"pytest.ini": "[pytest]\naddopts = -p xdist.plugin -n 2", "test_a.py": RED})
    run = Run(make_bundle(repo.root, vendor="cpu"))
    assert run.cases == {"test_a.py::test_red": "failure: assert False"}


def test_settings_alone_are_no_tests_unless_pytest_refuses_them(repo):
    repo.write({"pytest.ini": "[pytest]\naddopts = -ra", "tool.py": RED})
    assert not find_pytest_scope(repo.root, repo.root).folder
    repo.write({"pytest.ini": "[pytest]\naddopts = missing.py"})
    assert find_pytest_scope(repo.root, repo.root).folder


def test_other_projects_in_a_package_are_not_its_tests(repo):
    foreign = {f"{folder}/test_{folder}.py": RED for folder in ("ignored", "module", "package")}
    repo.write(foreign | {".gitignore": "ignored", "module/.git": "", "tests/helper.py": ""})
    others = [repo.root / "package"]
    assert not find_pytest_scope(repo.root, repo.root, others).folder
    repo.write({"test_own.py": GREEN})
    scope = find_pytest_scope(repo.root, repo.root, others)
    command = [sys.executable, "-m", "pytest", *scope.arguments]
    env = os.environ | NO_PLUGINS
    assert b" 1 passed" in subprocess.check_output(command, cwd=scope.folder, env=env)
