"""A plain build with nothing to do is answered from a receipt."""

import shutil
import subprocess
from hashlib import sha256
from zipfile import ZipFile

import pytest
from support.projects import library

FILES = {"gpuyard.toml": "[package.base]", **library("base")}
# The whole environment counts as an input, and pytest changes a variable from phase to phase.
ENV = {"PYTHONPROFILEIMPORTTIME": "1", "PYTEST_CURRENT_TEST": ""}


@pytest.fixture
def build(repo, cli):
    """Gives the output of a build, and whether it came from the receipt."""

    def run(*args, env=None):
        done = cli("build", "cpu", *args, env=ENV | (env or {}))
        return done.stdout, "invoke.program" not in done.stderr

    repo.write(FILES)
    run()
    return run


def test_the_receipt_says_what_the_full_check_would(build):
    for form in ([], ["--json"]):
        full_check, from_receipt = build(*form, "--jobs=1")
        assert not from_receipt
        assert build(*form) == (full_check, True)


def test_any_changed_input_voids_the_receipt(repo, home, build):
    cell = repo.root / "build/cpu-release"
    changes = {
        "source": lambda: repo.write({"packages/base/base.cpp": "int base() { return 22; }"}),
        "config": lambda: repo.write({"gpuyard.toml": "[package.base]\noptions = { A = 1 }"}),
        "output": lambda: (cell / "prefix/lib/libbase.so").unlink(),
        "store": lambda: shutil.rmtree(home / "toolchains"),
        "other settings": lambda: build("--no-cache"),
    }
    for name, change in changes.items():
        assert build()[1], name
        change()
        assert not build()[1], name
    assert "1 built" in build(env={"CXXFLAGS": "-DOTHER"})[0]


def test_a_package_that_always_has_work_gets_no_receipt(repo, build):
    repo.write(library("base", cmake="add_custom_target(always ALL COMMAND true)"))
    build()
    assert not build()[1]


def test_neither_receipt_shows_in_git(repo, cli, build, tmp_path):
    with ZipFile(archive := tmp_path / "sdk.zip", "w") as packed:
        packed.writestr("file", "")
    row = f'name = "s"\nversion = "1"\nsha256 = "{sha256(archive.read_bytes()).hexdigest()}"'
    repo.write({"gpuyard.toml": f'[[sdk]]\n{row}\nurls = ["{archive.as_uri()}"]'})
    cli("fetch-sdks")
    assert len(list((repo.root / "build/.receipts").glob("[!.]*"))) == 2
    subprocess.run(["git", "init", "-q"], cwd=repo.root, check=True)
    assert b"build" not in subprocess.check_output(["git", "status", "-s"], cwd=repo.root)
