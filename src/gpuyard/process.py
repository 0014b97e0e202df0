"""Start and stop child processes, so that none outlives gpuyard. Standard library only.

Each child leads a session, and has a variable of its own in its environment, by which even a
descendant that has left the session is found. A watchdog process reads from a pipe what there is
to clean up. The pipe closes however gpuyard ends, `kill -9` included.
"""

import atexit
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NoReturn

Argv = Sequence[str | Path]
Stream = int | IO[Any] | None

_GRACE_SECONDS = 2
_WATCHDOG = "import sys; sys.path.append(sys.argv[1]); import gpuyard.process as p; p.watch()"
_watchdog_lock = threading.Lock()
_watchdog_cleanup = ExitStack()


class Stopped(Exception):
    """The group was stopped, and starts nothing more."""


class Child:
    """A running command. Leaving its `with` block ends it, and whatever it started.

    Only a daemon (a compiler cache's server, say) of a command that ended by itself is spared.
    """

    def __init__(
        self,
        argv: Argv,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = subprocess.PIPE,
        stderr: Stream = subprocess.STDOUT,
        before_exec: Callable[[], None] | None = None,
    ) -> None:
        self._mark = f"GPUYARD_CHILD_{os.urandom(8).hex()}"
        _tell_watchdog(self._mark, {"mark": self._mark})
        self.process = subprocess.Popen(
            argv,
            env={**(os.environ if env is None else env), self._mark: "1"},
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=before_exec,
        )
        _tell_watchdog(self._mark, {"mark": self._mark, "session": self.process.pid})

    def stop(self) -> None:
        """End the command and all its descendants, daemons included."""
        _end([self.process.pid], [self._mark])

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *exception: object) -> None:
        _end([self.process.pid], [self._mark] if self.process.poll() is None else [])
        _tell_watchdog(self._mark, None)
        self.process.poll()
        for pipe in filter(None, [self.process.stdin, self.process.stdout, self.process.stderr]):
            with suppress(BrokenPipeError):
                pipe.close()


class Group:
    """Children that several threads start, and that any thread can stop all at once."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._children: set[Child] = set()

    @contextmanager
    def start(self, argv: Argv, **options: Any) -> Iterator[Child]:
        """Start a `Child`, with its options."""
        with self._lock:
            if self.stopping.is_set():
                raise Stopped
            self._children.add(child := Child(argv, **options))
        try:
            with child:
                yield child
        finally:
            with self._lock:
                self._children.discard(child)

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            children = list(self._children)
        _end([child.process.pid for child in children], [child._mark for child in children])


def run(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    timeout: float | None = None,
    before_exec: Callable[[], None] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. Its output is decoded as file names are, so no byte is lost."""
    with Child(argv, env=env, cwd=cwd, stderr=subprocess.PIPE, before_exec=before_exec) as child:
        out, err = map(os.fsdecode, child.process.communicate(timeout=timeout))
        return subprocess.CompletedProcess(argv, child.process.returncode, out, err)


def become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that the terminal, signals and the exit code are the command's."""
    sys.stdout.flush()
    sys.stderr.flush()
    _dismiss_watchdog()  # or the command would have a child that it never started
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by what it starts
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(argv[0], list(argv), env)


@contextmanager
def temporary_directory(prefix: str = "gpuyard-", parent: str | None = None) -> Iterator[Path]:
    """Make a directory that is removed after the block, or else when gpuyard is killed."""
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        path = Path(name).resolve()
        _tell_watchdog(name, {"directory": str(path)})
        yield path
    _tell_watchdog(name, None)


def end_marked(variable: str) -> None:
    """End every process that has this variable in its environment."""
    _end([], [variable])


def watch() -> None:
    """Be the watchdog: wait for gpuyard to end, then clean up what it left."""
    entries = {}
    for line in sys.stdin:
        key, entry = json.loads(line)
        entries[key] = entry
    sessions, marks, directories = (
        [entry[kind] for entry in entries.values() if entry and kind in entry]
        for kind in ("session", "mark", "directory")
    )
    _end(sessions, marks)
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


@cache
def _watchdog_pipe() -> int:
    reader, writer = os.pipe()
    argv = [sys.executable, "-I", "-S", "-B", "-c", _WATCHDOG, str(Path(__file__).parents[1])]
    null = subprocess.DEVNULL
    watchdog = subprocess.Popen(
        argv, stdin=reader, stdout=null, stderr=null, start_new_session=True
    )
    os.close(reader)
    _watchdog_cleanup.callback(watchdog.wait)
    _watchdog_cleanup.callback(os.close, writer)
    atexit.register(_dismiss_watchdog)
    return writer


def _dismiss_watchdog() -> None:
    _watchdog_cleanup.close()
    _watchdog_pipe.cache_clear()


def _tell_watchdog(key: str, entry: Mapping[str, object] | None) -> None:
    with _watchdog_lock, suppress(OSError):  # the work can go on without one
        os.write(_watchdog_pipe(), json.dumps([key, entry]).encode() + b"\n")


def _end(sessions: Collection[int], marks: Collection[str]) -> None:
    """Terminate, then kill. Give up on a process that is stuck in a GPU driver."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_SECONDS
        signalled: set[int] = set()
        while (pids := set(_members(sessions, marks))) and time.monotonic() < deadline:
            for pid in pids - signalled:
                with suppress(OSError):
                    os.kill(pid, number)
            signalled |= pids
            time.sleep(0.02)
        if not pids:
            return


def _members(sessions: Collection[int], marks: Collection[str]) -> Iterator[int]:
    """Find processes by session, because Ninja gives each compiler a process group of its own."""
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - several times faster
        with suppress(OSError):
            if os.getsid(int(name)) in sessions or (marks and _has_mark(name, marks)):
                state = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[0]
                if state != b"Z":
                    yield int(name)


def _has_mark(pid: str, marks: Collection[str]) -> bool:
    variables = Path("/proc", pid, "environ").read_bytes()
    return any(mark.encode() in variables for mark in marks)
