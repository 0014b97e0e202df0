"""Get one file from ccache, or make it and have it stored.

ccache runs in depend mode, where the key is the command line, the source and the files that the
depfile lists. It never runs a compiler. On a miss it runs `ON_MISS`, which wakes the launcher
through a pipe, and waits to be told the compiler's exit code and messages.
"""

import os
import time

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.build import Build, LauncherError
from gpuyard.cache.launcher.command import (
    Capture,
    Command,
    Result,
    environment_without,
    start,
    wait,
)
from gpuyard.cache.launcher.paths import Paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

ON_MISS = 'echo >&3 && read -r code && /bin/cat >&2 && exit "$code"\n'

# Seconds that one object may spend in ccache itself before the remote counts as slow.
_PATIENCE = 5
_DAMAGE = (b"Error reading manifest", b"Failed to look up result key", b"Failed to get result from")


def cached(build: Build, command: Command, make: "Callable[[], Result]", counted_as: str) -> Result:
    """`make` must write the command's output and depfile. The depfile ends up portable."""
    paths = Paths(build, command)
    log, output = Capture(), Capture()
    env = _settings(build, paths.portable(command.compiler)) | {"CCACHE_LOGFILE": log.path}
    (missed, their_missed), (their_answer, answer) = os.pipe(), os.pipe()
    streams = {0: their_answer, 1: output.descriptor, 2: output.descriptor, 3: their_missed}
    began = time.monotonic()
    child = start([build.ccache, *paths.to_look_up(command).argv()], env, streams)
    os.close(their_missed)
    os.close(their_answer)
    made = None
    try:
        with open(missed, "rb", buffering=0) as wake, open(answer, "wb") as reply:
            if wake.read(1):
                began -= time.monotonic()
                made = make()
                if not made.code:
                    depfile.respell(command.depfile, command.target, paths.portable)
                began += time.monotonic()
                reply.write(b"%d\n%b" % (made.code, made.messages))
    finally:
        found = Result(wait(child), output.take())
    _report_trouble(build, log.take(), "CCACHE_REMOTE_STORAGE" in env, time.monotonic() - began)
    if found.code and not (made and made.code):
        raise LauncherError(os.fsdecode(found.messages) or f"ccache: exit code {found.code}")
    build.record(f"{counted_as}-{'miss' if made else 'hit'}")
    return made or found


def _settings(build: Build, compiler: str) -> dict[str, str]:
    env = environment_without("CCACHE_") | {
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_DIR": build.storage,
        "CCACHE_TEMPDIR": build.folder,
        "CCACHE_MAXSIZE": os.environ.get("CCACHE_MAXSIZE", "5GiB"),
        "CCACHE_DEPEND": "1",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "locale",
        "CCACHE_NAMESPACE": build.toolchain,
        # A prefix in the store is named after its content.
        "CCACHE_COMPILERCHECK": f"string:{compiler}" if compiler[:6] == "/proc/" else "content",
        "CCACHE_PREFIX": f"/bin/sh {build.folder}/on-miss",
    }
    if build.remote and not build.gave_up("remote"):
        env |= {"CCACHE_REMOTE_STORAGE": build.remote, "CCACHE_RESHARE": "1"}
    return env


def _report_trouble(build: Build, log: bytes, has_remote: bool, waited: float) -> None:
    if any(sign in log for sign in _DAMAGE):
        build.record("damaged")
    if not has_remote:
        return
    if b"Result: remote_storage_error" in log:
        build.record("remote", "is down, or refused a request")
    elif b"Result: remote_storage_timeout" in log or waited > _PATIENCE:
        build.record("remote", "is too slow")
    else:
        return
    build.give_up("remote")
