"""Compile CUDA through sccache, which caches nvcc's work on each architecture by itself."""

import re
import socket
import time
from os import fsdecode
from pathlib import Path

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.command import Command
from gpuyard.cache.launcher.jobserver import Slots
from gpuyard.cache.launcher.session import SOCKET, Session
from gpuyard.cache.launcher.spawn import Outcome, environment_without, run

_STARTUP_SECONDS = 5
_SLOT_WAIT_SECONDS = 2
_LONG_SOURCE_BYTES = 32 << 10
_TARGET = "gpuyard-dependencies"
_RULE = re.compile(rb"^%b:(?:.*\\\n)*.*\n" % _TARGET.encode(), re.MULTILINE)


def compile_through_sccache(session: Session, command: Command) -> Outcome:
    if not _server_answers(session):
        return run(command.argv())
    env = environment_without("SCCACHE_") | {
        "SCCACHE_SERVER_UDS": f"{session.folder}/{SOCKET}",
        "SCCACHE_CONF": f"{session.folder}/sccache.toml",
        # If the server has just died, the client starts another, which must not linger.
        "SCCACHE_DIR": f"{session.folder}/sccache",
        "SCCACHE_IDLE_TIMEOUT": "5",
        # Given -MD, sccache preprocesses every architecture twice. Given this, GCC lists the
        # headers of each pass that runs anyway.
        "SUNPRO_DEPENDENCIES": f"/dev/stderr {_TARGET}",
    }
    with Slots() as slots:
        argv = command.argv(depfile=False)
        outcome = run([session.sccache, *argv, *_threads(session, command, slots)], env)
    rules = fsdecode(b"".join(_RULE.findall(outcome.messages)))
    outcome.messages = _RULE.sub(b"", outcome.messages)
    if outcome.code:
        return outcome
    if not rules:  # The host compiler is not GCC.
        listing = ["-M", "-MT", command.target, "-MF", command.depfile, command.source]
        listed = run([command.compiler, *command.flags, *listing])
        return listed if listed.code else outcome
    # nvcc's own intermediate files are gone by now.
    headers = [name for name in _in_this_toolkit(depfile.parse(rules)) if Path(name).exists()]
    depfile.write(command.depfile, command.target, [command.source, *headers])
    return outcome


def _in_this_toolkit(headers: list[str]) -> list[str]:
    """A cached host pass replays its list, which may name another copy of the same toolkit.

    Only that pass opens host_runtime.h. Preprocessing always runs, and opens cuda_runtime.h first.
    """

    def folder_of(header: str) -> Path | None:
        folders = (name.removesuffix(header) for name in headers if name.endswith(header))
        return next((Path(folder).resolve() for folder in folders), None)

    then, now = folder_of("/crt/host_runtime.h"), folder_of("/cuda_runtime.h")
    if not then or not now or then == now:
        return headers
    # Resolved, since nvcc and CMake spell one folder in several ways.
    real = {name: Path(name).resolve() for name in headers}
    return [
        str(now / path.relative_to(then)) if path.is_relative_to(then) else name
        for name, path in real.items()
    ]


def _threads(session: Session, command: Command, slots: Slots) -> list[str]:
    """nvcc cannot take up a slot once it runs, so it gets those that nobody wants at its start."""
    if any(re.match(r"-t$|-t=?\d|--threads", flag) for flag in command.flags):
        return []
    archs = sum("arch=compute_" in flag for flag in command.flags)
    # A library's one long source often starts beside its short ones. One wait in vain shows that
    # this build has other work for its slots.
    worth_waiting = archs > 1 and Path(command.source).stat().st_size > _LONG_SOURCE_BYTES
    if worth_waiting and not session.gave_up("slots") and not slots.borrow(_SLOT_WAIT_SECONDS):
        session.give_up("slots")
    while len(slots) < archs - 1 and slots.borrow():
        pass
    return ["--threads", str(1 + len(slots))] if slots else []


def _server_answers(session: Session) -> bool:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while session.sccache and not session.gave_up("sccache"):
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(f"{session.folder}/{SOCKET}") == 0:
                return True
        if time.monotonic() > deadline:
            session.record("failed", f"{session.sccache}: its server does not answer")
            session.give_up("sccache")
        time.sleep(0.02)
    return False
