"""The command line of the `gpuyard` command."""

import os
import signal
import subprocess
import sys

import pytest

from gpuyard.cli.table import COMMANDS


@pytest.mark.parametrize("words", ["build --help", "lock -h", "audit --json --help"])
def test_help_needs_none_of_the_arguments(cli, words):
    assert f"usage: gpuyard {words.split()[0]} " in cli(*words.split()).stdout


@pytest.mark.parametrize(
    ("words", "cause", "fix"),
    [
        ("bild cpu", 'unknown command "bild"', 'did you mean "build"'),
        ("--json matrix", "unknown flag --json", "after its name"),
        ("build --jsn cpu", "unknown flag --jsn", 'did you mean "--json"'),
        ("audit --json", "audit needs FILE", "gpuyard audit --help"),
        ("build cpu --archs", "--archs needs a value", "gpuyard build --help"),
        ("build cpu --archs 80 --archs 90", "--archs is given twice", "gpuyard build --help"),
        ("build cpu --archs 80 90", "'90'", "in quotes"),
        ("build cpu -- --archs 90", "-- --archs 90", "leave out"),
        ("gc --dry", "unknown flag --dry", "--dry-run"),
        ("--dry gc", "unknown flag --dry", "after its name"),
        ("matrix --version", "unknown flag --version", "--json"),
        ("build cpu --arch 80", "unknown flag --arch", '"--archs"'),
        ("build cpu --json=1", "--json takes no value", "gpuyard build --help"),
        ("test cpu --build-jobs 0", '--build-jobs: "0"', "1 to 9999"),
        ("env cpu -D X=1", "unknown flag -D", "--archs"),
        ("ci github --since main", "--since", "add --plan"),
        ("ci github --check --plan full", "--check", "one of them"),
    ],
)
def test_a_malformed_command_line_is_not_taken_for_a_verdict(cli, words, cause, fix):
    done = cli(*words.split(), code=2)
    message, hint = done.stderr.splitlines()
    assert cause in message
    assert fix in hint
    assert not done.stdout


def test_what_a_task_imports_is_compiled_only_once(repo, cli, tmp_path):
    repo.write({"gpuyard.toml": ""})
    cli("matrix", env={"PYTHONPYCACHEPREFIX": tmp_path / "pyc", "PYTHONDONTWRITEBYTECODE": ""})
    assert list((tmp_path / "pyc").rglob("gpuyard/model/workspace.*.pyc"))


def test_invoke_is_told_where_its_help_flag_goes(repo):
    repo.write({"tasks.py": "from gpuyard.tasks import namespace"})
    command = [sys.executable, "-m", "invoke", "sdk-info", "--help"]
    done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
    assert "`invoke --help sdk-info`" in done.stderr


def test_invoke_does_not_run_a_task_for_real_under_dry(repo):
    repo.write({"tasks.py": "from gpuyard.tasks import namespace"})
    command = [sys.executable, "-m", "invoke", "gc", "--dry"]
    done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--dry" in done.stderr


@pytest.mark.parametrize(("command", "said"), [("test", "is not KEY=VALUE"), ("sdk-info", "no -D")])
def test_invoke_does_not_take_a_define_for_its_list_depth(repo, command, said):
    repo.write({"tasks.py": "from gpuyard.tasks import namespace", "gpuyard.toml": ""})
    argv = [sys.executable, "-m", "invoke", command, "cpu", "-D", "=1"]
    done = subprocess.run(argv, cwd=repo.root, capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_help_offers_only_the_flags_that_are_taken(cli):
    shown = cli("--help").stdout
    assert "--version" in shown
    assert "fetch-sdks" in shown
    assert "--dry" not in shown


def test_help_ends_quietly_when_its_reader_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-um", "gpuyard", "--help"]
    with os.fdopen(writer) as closed:
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("program", ["gpuyard", "invoke"])
@pytest.mark.parametrize(
    ("argv", "imported"), [(["--list"], []), (["--help", "build"], []), (["schema"], ["schema"])]
)
def test_only_the_command_that_runs_is_imported(repo, program, argv, imported):
    repo.write({"tasks.py": "from gpuyard.tasks import namespace"})
    script = f"""
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
runpy.run_module({program!r}, run_name="__main__")
"""
    argv = [sys.executable, "-c", script, *argv]
    done = subprocess.run(argv, cwd=repo.root, text=True, capture_output=True, check=True)
    modules = done.stderr.split()
    assert [c for c in COMMANDS if f"gpuyard.cli.{c.replace('-', '_')}" in modules] == imported
    assert ("msgspec" in modules) == bool(imported)
