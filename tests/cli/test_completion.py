import os
import pty
import select
import shutil
import subprocess
import sysconfig

import pytest

from gpuyard.cli.completion import SHELLS, candidates

CONFIG = '[backend."cuda-13.2"]\n[backend.cpu]\n[package.solver]'
LOAD = {
    "bash": (["--norc"], 'eval "$(gpuyard --print-completion-script bash)"'),
    "zsh": (
        ["-f"],
        'autoload compinit; compinit -u; eval "$(gpuyard --print-completion-script zsh)"',
    ),
    "fish": (["--no-config"], "gpuyard --print-completion-script fish | source"),
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bui", ["build"]),
        ("--vers", ["--version"]),
        ("build ", ["cpu", "cuda-13.2"]),
        ("build --json cu", ["cuda-13.2"]),
        ("build cpu --no-c", ["--no-cache"]),
        ("build --package ", ["solver"]),
        ("build cpu --build-type = D", ["Debug"]),
        ("audit ", []),
    ],
)
def test_tasks_flags_and_values_are_offered(repo, monkeypatch, line, expected):
    monkeypatch.chdir(repo.write({"gpuyard.toml": CONFIG}))
    assert candidates(line.split(" ")) == expected


def test_a_broken_config_completes_nothing_and_an_unknown_shell_is_refused(repo, cli):
    repo.write({"gpuyard.toml": "["})
    assert cli("--complete", "--", "build", "").stdout == ""
    assert "bash, fish, zsh" in cli("--print-completion-script", "csh", code=2).stderr


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_works_in_a_real_shell(repo, shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    repo.write({"gpuyard.toml": CONFIG, "libsolver.so": ""})
    flags, load = LOAD[shell]
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "HOME": str(tmp_path), "TERM": "vt100"}
    # Ctrl-A goes to the line's start, so that the completed words are echoed and not run.
    keys = f"{load}\rgpuyard bui\tcu\t--pack\t\t\x01echo >>typed \r"
    keys += "gpuyard audit libs\t\x01echo >>typed \rexit\r"
    ours, theirs = pty.openpty()
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(
        ["setsid", "--ctty", shell, *flags], cwd=repo.root, env=env, **ends
    ) as run:
        try:
            select.select([ours], [], [], 30)
            os.write(ours, keys.encode())
            quiet = 0
            while run.poll() is None and quiet < 300:
                if select.select([ours], [], [], 0.1)[0]:
                    os.read(ours, 4096)
                else:
                    quiet += 1
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)
    assert (repo.root / "typed").read_text().splitlines() == [
        "gpuyard build cuda-13.2 --package solver",
        "gpuyard audit libsolver.so",
    ]
