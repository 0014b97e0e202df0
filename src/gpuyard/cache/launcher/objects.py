"""Get one object from ccache, or have it compiled and stored.

ccache runs in depend mode, where the key is the command line, the source and the files that the
depfile lists. It is shown portable paths. On a miss it calls the launcher back as its
`prefix_command`, and `main.on_miss` then compiles the job that `cached_compile` left for it.
"""
# ruff: noqa: PTH108, PTH123

import marshal
import os
import time

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.command import Command
from gpuyard.cache.launcher.places import Places
from gpuyard.cache.launcher.session import Session
from gpuyard.cache.launcher.spawn import Capture, Outcome, environment_without, run

ON_MISS = "--on-miss"
# How a job ended, if ccache ran it.
COMPILED, REJECTED = "compiled", "rejected"

# Seconds that one object may spend in ccache itself before the remote counts as slow.
_PATIENCE = 5
_DAMAGE = (b"Error reading manifest", b"Failed to look up result key", b"Failed to get result from")


class LauncherError(Exception):
    """The cache failed, and the compiler may well succeed."""


class Job:
    """A compilation on its way through ccache, kept in a file of the session."""

    def __init__(self, path: str) -> None:
        self.path = path

    def write(self, command: Command, ending: str = "", seconds: float = 0) -> None:
        fields = (command.kind, command.compiler, command.flags, command.files)
        with open(self.path, "wb") as file:
            file.write(marshal.dumps((fields, ending, seconds)))

    def read(self) -> tuple[Command, str, float]:
        with open(self.path, "rb") as file:
            fields, ending, seconds = marshal.loads(file.read())
        return Command(*fields), ending, seconds


def cached_compile(session: Session, command: Command, counted_as: str) -> Outcome:
    """Leaves the depfile with portable paths."""
    places = Places(session, command)
    job = Job(f"{session.folder}/{os.urandom(8).hex()}")
    job.write(command)
    log = Capture()
    env = _settings(session, job, places.portable(command.compiler)) | {"CCACHE_LOGFILE": log.path}
    began = time.monotonic()
    outcome = run([session.ccache, *places.to_look_up(command).argv()], env)
    _, ending, seconds = job.read()
    os.unlink(job.path)
    waited = time.monotonic() - began - seconds
    _report_trouble(session, log.take(), "CCACHE_REMOTE_STORAGE" in env, waited)
    if outcome.code and ending != REJECTED:
        raise LauncherError(os.fsdecode(outcome.messages) or f"exit code {outcome.code}")
    session.record(f"{counted_as}-{'miss' if ending else 'hit'}")
    return outcome


def respell_depfile(command: Command, places: Places, *, portable: bool) -> None:
    names = map(places.portable if portable else places.real, depfile.read(command.depfile))
    depfile.write(command.depfile, command.target, list(names))


def _settings(session: Session, job: Job, compiler: str) -> dict[str, str]:
    env = environment_without("CCACHE_") | {
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_DIR": session.storage,
        "CCACHE_TEMPDIR": session.folder,
        "CCACHE_MAXSIZE": os.environ.get("CCACHE_MAXSIZE", "5GiB"),
        "CCACHE_DEPEND": "1",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "locale",
        "CCACHE_NAMESPACE": session.toolchain,
        # A prefix in the store is named after its content.
        "CCACHE_COMPILERCHECK": f"string:{compiler}" if compiler[:6] == "/proc/" else "content",
        # ccache splits this at spaces, hence the session's links.
        "CCACHE_PREFIX": f"{session.folder}/python -I -S {session.folder}/launch.py "
        f"{ON_MISS} {job.path}",
    }
    if session.remote and not session.gave_up("remote"):
        env |= {"CCACHE_REMOTE_STORAGE": session.remote, "CCACHE_RESHARE": "1"}
    return env


def _report_trouble(session: Session, log: bytes, has_remote: bool, waited: float) -> None:
    if any(sign in log for sign in _DAMAGE):
        session.record("damaged")
    if not has_remote:
        return
    if b"Result: remote_storage_error" in log:
        session.record("remote", "is down, or refused a request")
    elif b"Result: remote_storage_timeout" in log or waited > _PATIENCE:
        session.record("remote", "is too slow")
    else:
        return
    session.give_up("remote")
