"""A command with nothing to do repeats its saved output."""

import shutil
import subprocess
from hashlib import sha256
from zipfile import ZipFile

import pytest
from support.projects import library

# The whole environment counts as an input, and pytest changes a variable from phase to phase.
ENV = {"PYTEST_CURRENT_TEST": ""}


@pytest.fixture
def run(repo, cli):
    """Gives a command's output, and whether it took the shortcut: a full run saves it anew."""

    def saved():
        return {path: path.stat().st_mtime_ns for path in repo.root.glob("build/.no-op/[!.]*")}

    def run(*args, env=None):
        before = saved()
        output = cli(*args, env=ENV | (env or {})).stdout
        return output, bool(before) and saved() == before

    return run


@pytest.fixture
def build(repo, run):
    repo.write({"gpuyard.toml": "[package.base]", **library("base")})
    run("build", "cpu")
    return lambda *args, **options: run("build", "cpu", *args, **options)


def test_the_shortcut_says_what_the_full_check_would(build):
    for number, form in enumerate([[], ["--json"]]):
        full_check, is_short = build(*form, f"--jobs={number + 1}")
        assert not is_short
        build(*form)
        assert build(*form) == build(*form, f"--jobs={number + 1}") == (full_check, True)


def test_any_changed_input_ends_the_shortcut(repo, home, build):
    cell = repo.root / "build/cpu-release"
    changes = {
        "source": lambda: repo.write({"packages/base/base.cpp": "int base() { return 22; }"}),
        "config": lambda: repo.write({"gpuyard.toml": "[package.base]\noptions = { A = 1 }"}),
        "output": lambda: (cell / "prefix/lib/libbase.so").unlink(),
        "installed file": lambda: (cell / "prefix/lib/libbase.so").write_text(""),
        "its time": lambda: (cell / "prefix/lib/libbase.so").touch(),
        "stray file": lambda: (cell / "prefix/lib/stray").touch(),
        "store": lambda: shutil.rmtree(home / "toolchains"),
        "other settings": lambda: build("--no-cache"),
        "damage": lambda: [path.write_text("{") for path in cell.parent.glob(".no-op/[!.]*")],
    }
    for name, change in changes.items():
        assert build()[1], name
        change()
        assert not build()[1], name
    assert "1 built" in build(env={"CXXFLAGS": "-DOTHER"})[0]


def test_the_shortcut_hides_no_warning_and_no_explanation(repo, cli, build):
    saved = set(repo.root.glob("build/.no-op/*"))
    build("--explain")
    assert set(repo.root.glob("build/.no-op/*")) == saved
    repo.write({"gpuyard.toml": '[package.base]\nbackend."rocm-5.7".options.A = 1'})
    for _ in range(2):
        assert "rocm-5.7" in cli("build", "cpu", env=ENV).stderr


def test_a_target_that_always_runs_does(repo, build):
    repo.write(library("base", cmake="add_custom_target(always ALL COMMAND touch ran)"))
    build()
    (ran := repo.root / "build/cpu-release/packages/base/ran").unlink()
    build()
    assert ran.exists()


def test_a_fetch_notices_each_change_and_leaves_nothing_for_git(repo, home, run, tmp_path):
    with ZipFile(archive := tmp_path / "sdk.zip", "w") as packed:
        packed.writestr("file", "")
    row = f'name = "s"\nversion = "1"\nsha256 = "{sha256(archive.read_bytes()).hexdigest()}"'
    repo.write({"gpuyard.toml": f'[[sdk]]\n{row}\nurls = ["{archive.as_uri()}"]'})
    first, _ = run("fetch-sdks")
    for change in (
        lambda: repo.write({"gpuyard.lock": "format = 1"}),
        lambda: repo.write({"third_party/x/conandata.yml": ""}),
        lambda: shutil.rmtree(home),
    ):
        assert run("fetch-sdks") == (first, True)
        change()
        assert run("fetch-sdks") == (first, False)
    subprocess.run(["git", "init", "-q"], cwd=repo.root, check=True)
    assert b"build" not in subprocess.check_output(["git", "status", "-s"], cwd=repo.root)
