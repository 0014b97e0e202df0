import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from support.projects import library

CHECKOUT = Path(__file__).parents[2]
SESSION = (
    "\nimport nox\n\n@nox.session(python=False)\ndef mine(session):\n    print('my session')\n"
)
TASK = "from invoke import task\n\n@task\ndef mine(c):\n    print('my task')\n\n"


def run(repo, *argv, python=sys.executable, env=None):
    argv = [python, "-m", *argv]
    env = os.environ | (env or {})
    return subprocess.run(argv, cwd=repo.root, env=env, text=True, capture_output=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    argv = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(argv, cwd=CHECKOUT, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.mark.sdk
def test_a_new_repository_builds_at_once_and_takes_its_own_sessions_and_tasks(repo, cli):
    repo.write(library("a") | library("b", cmake="find_package(a REQUIRED)"))
    assert "next: nox -s build-cpu" in cli("init").stdout
    noxfile, tasks = repo.root / "noxfile.py", repo.root / "tasks.py"
    noxfile.write_text(noxfile.read_text() + SESSION)
    tasks.write_text(tasks.read_text().replace("namespace = ", TASK + "namespace = "))

    built = run(repo, "nox", "-s", "build-cpu", "--", "--json", "--no-cache")
    assert len(json.loads(built.stdout)["artifacts"]) == 2, built.stderr
    assert not (repo.root / ".nox").exists()
    assert "my session" in run(repo, "nox", "-s", "mine").stdout
    assert "my task" in run(repo, "invoke", "mine", "matrix").stdout
    again = cli("init").stdout
    assert "wrote nothing" in again and "Add to" not in again and "build/" not in again


def test_existing_files_stay_and_the_lines_shown_complete_them(repo, cli):
    own = {"noxfile.py": SESSION, "tasks.py": TASK}
    own["gpuyard.toml"] = '[backend."cuda-12.9"]\n[package.mine]\npath = "packages/a"\n'
    repo.write(own | library("a", language="CUDA") | library("b", language="CUDA"))
    before = {name: (repo.root / name).read_text() for name in own}
    shown = cli("init").stdout.split(" exists and is unchanged. Add to its end:\n")
    assert {name: (repo.root / name).read_text() for name in own} == before

    for above, below in zip(shown, shown[1:]):  # noqa: B905, RUF007
        name = above.splitlines()[-1]
        (repo.root / name).write_text(before[name] + below.rpartition("\n")[0])
    listed = run(repo, "nox", "--list").stdout
    assert "mine" in listed and "build-cuda-12.9" in listed and "13.2" not in listed
    assert "my task" in run(repo, "invoke", "mine", "matrix").stdout
    assert cli("--complete", "--", "build", "--package", "").stdout.split() == ["b", "mine"]


def test_with_only_nox_the_noxfile_installs_gpuyard_once(repo, cli, wheel, tmp_path):
    # Every dependency but gpuyard itself: the editable install's .pth file is not read from here.
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "gpuyard" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    venv.create(tmp_path / "bare")
    env = {"PYTHONPATH": str(libraries), "PIP_NO_INDEX": "1", "PIP_NO_COMPILE": "0"}
    bare = {"python": tmp_path / "bare/bin/python", "env": env | {"PIP_NO_DEPS": "1"}}
    repo.write(library("a"))
    cli("init")
    missing = run(repo, "invoke", "--list", **bare)
    assert "-m pip install 'gpuyard" in missing.stderr and "Traceback" not in missing.stderr

    copy = Path(shutil.copy(wheel, tmp_path))
    noxfile = repo.root / "noxfile.py"
    pin = f"\nGPUYARD = 'gpuyard @ {copy.as_uri()}'\n\ndef "
    noxfile.write_text(noxfile.read_text().replace("\ndef ", pin))
    for _ in range(2):
        helped = run(repo, "nox", "-s", "build-cpu", "--", "--package", "nothing", **bare)
        assert '"nothing"' in helped.stderr and "exit code 2" in helped.stderr
        copy.unlink(missing_ok=True)


def test_the_wheel_holds_every_template_and_data_file(wheel):
    files = [
        f"gpuyard/{path.relative_to(top)}"
        for top, folder in [(CHECKOUT / "src/gpuyard", "."), (CHECKOUT, "third_party")]
        for path in (top / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    ]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == set(files)
