import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.plans import Run, make_bundle, shell_test

CASES = [
    ("exit 0", {}, "passed"),
    ("exit 3", {}, "failure: exited with code 3"),
    ("kill -SEGV $$", {}, "failure: crashed: SEGFAULT"),
    ("sleep 60", {"TIMEOUT": 0.2}, "failure: timed out after 0.2 s"),
    ("exit 1", {"WILL_FAIL": True}, "passed"),
    ("exit 0", {"WILL_FAIL": True}, "failure: it passed, and WILL_FAIL is set"),
    ("kill -SEGV $$", {"WILL_FAIL": True}, "failure: crashed: SEGFAULT"),
    ("echo a; echo b; exit 1", {"PASS_REGULAR_EXPRESSION": ["x", "a.*b"]}, "passed"),
    (
        "echo bad",
        {"PASS_REGULAR_EXPRESSION": ["good"]},
        "failure: Required regular expression not found. Regex=[good]",
    ),
    (
        "echo NaN",
        {"FAIL_REGULAR_EXPRESSION": ["N.N"]},
        "failure: Error regular expression found in output. Regex=[N.N]",
    ),
    ("echo no fp8; exit 77", {"SKIP_RETURN_CODE": 77}, "skipped: no fp8"),
    ("echo [SKIP]", {"SKIP_REGULAR_EXPRESSION": [r"\[SKIP\]"]}, "skipped: [SKIP]"),
    ("exit 1", {"DISABLED": True}, "skipped: disabled"),
    ("true", {"REQUIRED_FILES": ["gone"]}, "failure: Unable to find required file: gone"),
    (r"printf '\033[31m\0\377<&'; exit 1", {}, "failure: exited with code 1"),
    (
        'test "$A $B" = "z:x=y 1"',
        {
            "ENVIRONMENT": ["A=x=y", "B=1"],
            "ENVIRONMENT_MODIFICATION": ["A=path_list_prepend:z", "B=set:2", "B=reset:"],
        },
        "passed",
    ),
]


def test_each_failure_has_a_reason(repo):
    tests = [shell_test(f"<{n}>", script, **given) for n, (script, given, _) in enumerate(CASES)]
    run = Run(make_bundle(repo.root, tests, vendor="cpu"), bare=True)
    assert run.cases == {f"<{n}>": expected for n, (_, _, expected) in enumerate(CASES)}
    assert (run.code, run.counts) == (1, (4, 9, 3))


def test_fixtures_run_first_and_their_failure_fails_their_users(repo):
    tests = [
        shell_test("use", "test -f made", FIXTURES_REQUIRED=["data"], DEPENDS=["make"]),
        shell_test("make", "touch made", FIXTURES_SETUP=["data"]),
        shell_test("query", "true", FIXTURES_REQUIRED=["server"], DEPENDS=["start"]),
        shell_test("start", "false", FIXTURES_SETUP=["server"]),
    ]
    cases = Run(make_bundle(repo.root, tests, vendor="cpu"), bare=True).cases
    assert (cases["use"], cases["query"]) == ("passed", "failure: its fixture failed: server")


def test_colour_codes_are_stripped(repo):
    test = shell_test("red", r"printf '\033[1;31mwrong\033[0m \033]0;title\007sum'; exit 1")
    run = Run(make_bundle(repo.root, [test], vendor="cpu"), bare=True)
    assert ">wrong sum<" in run.junit.read_text().replace("\n", "")
    assert "wrong sum" in run.stderr


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    try:
        return status.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it did not happen")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_run_and_what_its_tests_started(repo, tmp_path, number):
    note, scratch = tmp_path / "pid", tmp_path / "scratch"
    scratch.mkdir()
    tests = [
        shell_test("hangs", 'setsid sleep 60 & echo $! > "$NOTE"; wait'),
        shell_test("b", "sleep 60"),
    ]
    command = [sys.executable, make_bundle(repo.root, tests, vendor="cpu")]
    runner = subprocess.Popen(
        command,
        env={"NOTE": str(note), "PATH": "/bin", "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: note.exists() and note.read_text().strip())
    runner.send_signal(number)
    said = runner.communicate(timeout=30)[1]
    if number != signal.SIGKILL:
        assert (runner.returncode, b"error: interrupted" in said) == (128 + number, True)
    wait_for(lambda: not any(scratch.iterdir()))
    wait_for(lambda: not is_alive(note.read_text().strip()))
