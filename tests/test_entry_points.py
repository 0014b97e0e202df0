"""Nox, Invoke and the gpuyard command are three views of the same cells."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import library

PROJECT = Path(__file__).parents[1]
CONFIG = '\ufeff[backend.CPU]\n[backend."cuda-12.9"]\narchs = "90+PTX"\ndefault = false\n'
NOXFILE = """
    import nox
    from gpuyard.sessions import add_sessions

    add_sessions()

    @nox.session(python=False)
    def mine(session): ...
"""


def python(repo, *args):
    return subprocess.run([sys.executable, *args], cwd=repo.root, capture_output=True, text=True)


def test_nox_has_a_session_for_each_step_and_backend(repo):
    repo.write({"gpuyard.toml": CONFIG, "noxfile.py": NOXFILE})
    listed = [line.split()[:2] for line in python(repo, "-m", "nox", "--list").stdout.splitlines()]
    chosen = {line[1]: line[0] == "*" for line in listed if line[:1] in (["*"], ["-"])}
    assert chosen == {
        "build-cpu": True,
        "test-cpu": True,
        "build-cuda-12.9": False,
        "test-cuda-12.9": False,
        "mine": True,
    }


@pytest.mark.slow
def test_arguments_after_the_dashes_go_to_the_task(repo):
    repo.write({"gpuyard.toml": CONFIG, "noxfile.py": NOXFILE, **library("a", folder=".")})
    done = python(repo, "-m", "nox", "-s", "build-cpu", "--", "--build-type", "Debug", "--json")
    assert json.loads(done.stdout)["prefix"].endswith("cpu-debug/prefix")
    assert python(repo, "-m", "nox", "-s", "build-cpu", "--", "--archs", "90").returncode == 1


def test_invoke_and_gpuyard_are_one_thing(repo, cli):
    repo.write({"gpuyard.toml": CONFIG, "tasks.py": "from gpuyard.tasks import namespace"})
    cells = cli("matrix", "--json").json["cells"]
    assert json.loads(python(repo, "-m", "invoke", "matrix", "--json").stdout)["cells"] == cells
    assert [(cell["backend"], cell["archs"], cell["build_type"]) for cell in cells] == [
        ("cpu", [], "Release"),
        ("cuda-12.9", ["sm_90", "compute_90"], "Release"),
    ]


def test_tasks_py_names_the_command_that_installs_the_rest(repo):
    shutil.copy(PROJECT / "tasks.py", repo.root)
    done = python(repo, "-S", "tasks.py")
    assert done.returncode == 1
    assert "dev invoke" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_this_repositorys_chores_stand_beside_gpuyards_tasks(repo):
    shutil.copy(PROJECT / "tasks.py", repo.root)
    script = "import sys; print(sys.argv[1:]); sys.exit(3)"
    repo.write({"gpuyard.toml": CONFIG, "tools/update_catalog.py": script})
    done = python(repo, "-m", "invoke", "matrix", "update-catalog", "--only", "a; b", "--check")
    assert "cuda-12.9" in done.stdout and "['a; b', '--check']" in done.stdout, done.stderr
    assert done.returncode == 3


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["build", "cuda-132"], 'did you mean "cuda-13.2"'),
        (["build", "cpu", "--jobs", "many"], "--jobs"),
        (["build", "cpu", "--package"], "--package needs a value"),
        (["fetch-sdks", "--only"], "--only needs a value"),
        (["fetch-sdks", "--only", "cuda-12.9", "--version", "13.2"], "is a backend"),
        (["build", "cpu", "--build-type", "fast"], "RelWithDebInfo"),
        (["build", "cuda-13.2", "--archs", "native"], "no cuda device"),
    ],
)
def test_a_bad_argument_is_one_clear_error(repo, cli, args, expected):
    repo.write({"gpuyard.toml": CONFIG})
    result = cli(*args, code=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.stderr.startswith("error: ") and expected in result.stderr


def test_without_a_config_the_way_to_one_is_named(cli):
    assert "gpuyard init" in cli("build", "cpu", code=2).stderr
