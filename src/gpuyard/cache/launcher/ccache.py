"""Get one file from ccache, or make it and have it stored.

ccache runs in depend mode, where the key is the command line, the source and the files that the
depfile lists. It never runs a compiler. On a miss it runs `ON_MISS`, which wakes the launcher
through a pipe, and waits to be told the compiler's messages. Before them go three notes that tell
whether the entry still holds: two of `search`, and the folders that the result names.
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
    run,
    split_folders,
    start,
    wait,
)
from gpuyard.cache.launcher.paths import CELL, PREFIXES, Paths
from gpuyard.cache.launcher.search import Search

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MESSAGES = "_GPUYARD_MESSAGES"
# Without an answer it fails, so nothing is stored for a launcher that fails or is killed.
ON_MISS = f'echo >&3 && read -r _ && exec /bin/cat "${_MESSAGES}" >&2\n'
_NO_STORING = {"CCACHE_NOSTATS": "1", "CCACHE_PREFIX": "/bin/false"}

# Seconds that one object may spend in ccache itself before the remote counts as slow.
_PATIENCE = 5
# ccache then stores nothing, but what was made is good. A new hard link to a header is enough.
_INPUT_CHANGED = b"Result: modified_input_file"
_TRIES_TO_STORE = 4
_CLOCK_TICK = 0.01  # seconds by which a file's time may lag
_FAILURES = (b"Result: remote_storage_error", b"Result: remote_storage_timeout")
# ccache asks a remote nothing more after a failure, so beside one these show that it was uploading.
_UPLOADS = (b"Failed to put ", b"Failed to check for ", b"Redis SET ")
_DAMAGE = (b"Error reading manifest", b"Failed to look up result key", b"Failed to get result from")


class _NotStoredError(Exception):
    """The result is good, but ccache saw an input change."""

    def __init__(self, result: Result) -> None:
        self.result = result


def cached(
    build: Build,
    command: Command,
    make: "Callable[[], Result]",
    *,
    salt: str = "",
    any_folders: bool = False,
    macros: dict[str, str] | None = None,
) -> Result:
    """`make` must write the command's output and depfile. The depfile ends up portable.

    `salt` is whatever else the result depends on.
    With `any_folders`, an include folder counts only if it holds a header that the source reads.
    `macros` are defined by `make` alone, and count only if the source or a header names them.
    """
    paths = Paths(build)
    key = paths.to_look_up(command)
    search = Search(key.flags, macros or {})
    others = split_folders(key.flags)[1]
    # ccache leaves some flags out of its key, such as the prefix maps, but never a macro.
    counted = [*others, salt, *paths.left_by_maps(command.flags)]
    counted += sorted(map(paths.portable_flag, paths.macro_maps()))
    flags = [*(others if any_folders else key.flags), *(f"-D_{word}" for word in counted)]
    key = Command(key.compiler, flags, key.files)

    def state(headers: list[str], probes: bytes, folders: set[str]) -> bytes:
        real = [paths.real_folders[alias] for alias in sorted(folders)]
        real += [paths.cwd] * (CELL in folders)
        return search.outcome(headers, probes) + os.fsencode("\n".join(["", *real]))

    def make_and_note() -> Result:
        made = make()
        if made.code:
            return made
        headers = [paths.portable(name) for name in depfile.read(command.depfile)]
        depfile.write(command.depfile, command.target, headers)
        probes, folders = search.probes(headers), " ".join(sorted(made.folders)).encode()
        notes = [probes, folders, state(headers, probes, made.folders)]
        return Result(0, b"\0".join([*notes, paths.portable_messages(made.messages)]))

    compiler = paths.portable(command.compiler)
    # A prefix in the store is named after its content.
    check = f"string:{compiler}" if compiler.startswith(PREFIXES) else "content"
    variant = ""
    while True:
        result = ask(build, key, make_and_note, check, variant)
        if result.code:
            return result
        if result.messages.count(b"\0") < 3:
            raise LauncherError("an entry lacks its notes")
        probes, folders, then, result.messages = result.messages.split(b"\0", 3)
        result.folders = set(folders.decode().split())
        if not result.hit:
            return result
        if then == (now := state(depfile.read(key.depfile), probes, result.folders)):
            return result
        # No header changed, but the compiler would find others, or write other paths.
        from hashlib import sha256  # slow to import, and seldom needed

        variant = sha256(variant.encode() + now).hexdigest()


def ask(
    build: Build, key: Command, make: "Callable[[], Result]", compiler_check: str, variant: str
) -> Result:
    """Get a result from ccache. An exception in `make` passes through, and nothing is stored.

    Another build that assembles a prefix links the store's headers, and ccache takes that for a
    change. If nothing else has happened to the inputs, the result is offered again.
    """
    env = _settings(build) | {
        "CCACHE_COMPILERCHECK": compiler_check,
        "CCACHE_NAMESPACE": build.toolchain + variant,
    }
    # A remote is sent what is found here, and only the log shows its trouble.
    if "CCACHE_REMOTE_STORAGE" not in env and (found := _look_up(build, key, env)):
        return found
    began = time.time() - _CLOCK_TICK
    made = None

    def make_once() -> Result:
        if made is None:
            return make()
        return made if _only_linked(depfile.read(key.depfile), began) else Result(1)

    for _ in range(_TRIES_TO_STORE):
        try:
            result = _ask_once(build, key, make_once, env)
        except _NotStoredError as error:
            made = error.result
        else:
            return made if made and not result.hit else result
    assert made
    return made


def _only_linked(inputs: list[str], since: float) -> bool:
    """Check that no input was written or replaced. A prefix's files are never replaced."""
    try:
        stats = [(name.startswith(PREFIXES), os.stat(name)) for name in inputs]
    except OSError:
        return False
    return all((stat.st_mtime if stored else stat.st_ctime) < since for stored, stat in stats)


def _look_up(build: Build, key: Command, env: dict[str, str]) -> Result | None:
    """Ask without the log and the counters, which only storing needs and which slow a hit."""
    found = run([build.ccache, *key.argv()], env | _NO_STORING)
    return None if found.code else Result(0, found.messages, hit=True)


def _ask_once(
    build: Build, key: Command, make: "Callable[[], Result]", env: dict[str, str]
) -> Result:
    with Capture() as log, Capture() as output, Capture() as messages:
        env = env | {"CCACHE_LOGFILE": log.path, _MESSAGES: messages.path}
        (missed, their_missed), (their_answer, answer) = os.pipe(), os.pipe()
        streams = {0: their_answer, 1: output.descriptor, 2: output.descriptor, 3: their_missed}
        began = time.monotonic()
        child = start([build.ccache, *key.argv()], env, streams)
        os.close(their_missed)
        os.close(their_answer)
        made = None
        try:
            with open(missed, "rb", buffering=0) as wake, open(answer, "wb") as reply:
                if wake.read(1):
                    began -= time.monotonic()
                    made = make()
                    began += time.monotonic()
                    if not made.code:
                        os.write(messages.descriptor, made.messages)
                        reply.write(b"\n")
        finally:
            found = Result(wait(child), output.read(), hit=True)
        logged = log.read()
    _report_trouble(build, logged, "CCACHE_REMOTE_STORAGE" in env, time.monotonic() - began)
    if made and not made.code and _INPUT_CHANGED in logged:
        raise _NotStoredError(made)
    if found.code and not (made and made.code):
        reason = os.fsdecode(found.messages.rpartition(b"\0")[2])
        raise LauncherError(reason or f"ccache: exit code {found.code}")
    return made or found


def _settings(build: Build) -> dict[str, str]:
    env = environment_without("CCACHE_") | {
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_DIR": build.storage,
        "CCACHE_TEMPDIR": build.folder,
        "CCACHE_MAXSIZE": os.environ.get("CCACHE_MAXSIZE", "5GiB"),
        "CCACHE_DEPEND": "1",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "locale",
        "CCACHE_PREFIX": f"/bin/sh {build.folder}/on-miss",
        # Where it cannot use depend mode, as with __TIME__, it must not cache by other means.
        "CCACHE_PREFIX_CPP": "/bin/false",
    }
    if (remote := build.remote) and not build.gave_up("remote"):
        access = " read-only" if build.gave_up("upload") else ""
        env |= {"CCACHE_REMOTE_STORAGE": remote + access, "CCACHE_RESHARE": "1"}
    return env


def _report_trouble(build: Build, log: bytes, has_remote: bool, waited: float) -> None:
    if any(sign in log for sign in _DAMAGE):
        build.record("damaged")
    if not has_remote:
        return
    erred, timed_out = (sign in log for sign in _FAILURES)
    if (erred or timed_out) and any(sign in log for sign in _UPLOADS):
        build.record("upload")
        build.give_up("upload")
        return
    if erred:
        build.record("remote", "is down, or refused a request")
    elif timed_out or waited > _PATIENCE:
        build.record("remote", "is too slow")
    else:
        return
    build.give_up("remote")
