"""The launcher's three roles: before a compiler, behind ccache, and as sccache's guard."""

import os
import sys
import time

from gpuyard.cache.launcher import objects
from gpuyard.cache.launcher.command import HIP, HIP_PART, NVCC, Command, parse
from gpuyard.cache.launcher.places import Places, open_home_alias
from gpuyard.cache.launcher.session import GUARD, SIGNATURE, Session, current_session
from gpuyard.cache.launcher.spawn import Outcome, run


def main(argv: list[str]) -> int:
    try:
        if argv[0] == GUARD:
            return guard(argv[1:])
        session = current_session()
        if session and argv[0] == objects.ON_MISS:
            return on_miss(session, objects.Job(argv[1]))
        if session and (command := parse(argv)):
            return launch(session, command, argv)
        if session:
            session.record("untouched")
        os.execvp(argv[0], argv)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        print(SIGNATURE, error, file=sys.stderr)
        return 1


def launch(session: Session, command: Command, argv: list[str]) -> int:
    """Whatever goes wrong in the cache, the compiler gets the last word."""
    places = Places(session, command)
    try:
        open_home_alias(session)
        outcome = objects.cached_compile(session, command, "object")
        if not outcome.code:
            objects.respell_depfile(command, places, portable=False)
    except (objects.LauncherError, OSError) as error:
        outcome = run(argv)
        if not outcome.code:
            session.record("untouched")
            session.record("failed", f"{command.source}: {str(error).strip()[-300:]}")
        return _show(outcome)
    return _show(Outcome(outcome.code, places.real_messages(outcome.messages)))


def on_miss(session: Session, job: objects.Job) -> int:
    original, _, _ = job.read()
    places = Places(session, original)
    command = places.to_compile(original)
    began = time.monotonic()
    if command.kind == HIP:
        from gpuyard.vendors.rocm.slicer import compile_sliced

        outcome = compile_sliced(session, command, places.to_look_up(original))
    elif command.kind == HIP_PART:
        # Newer clang drivers keep -MD from device passes, so the front end is asked itself.
        asked = ["-dependency-file", command.depfile, "-MT", command.target, "-sys-header-deps"]
        tracking = [word for flag in asked for word in ("-Xclang", flag)]
        outcome = run([*command.argv(depfile=False), *tracking])
    elif command.kind == NVCC:
        from gpuyard.vendors.cuda.slicer import compile_through_sccache

        outcome = compile_through_sccache(session, command)
    else:
        outcome = run(command.argv())
    if outcome.code:
        ending = objects.REJECTED if _faults_the_source(outcome.messages) else ""
    else:
        objects.respell_depfile(command, places, portable=True)
        ending = objects.COMPILED
    job.write(original, ending, time.monotonic() - began)
    return _show(outcome)


def guard(argv: list[str]) -> int:
    """Run a server until stdin closes, as it does however the build ends; then end the group."""
    os.posix_spawn(argv[0], argv, os.environ)
    os.read(0, 1)
    os.killpg(os.getpid(), 9)
    return 0


def _faults_the_source(messages: bytes) -> bool:
    import re

    return bool(re.search(rb"(\(\d+\)|:\d+:\d+): (\x1b\[[\d;]*[mK])*(\w+ )?error", messages))


def _show(outcome: Outcome) -> int:
    sys.stderr.buffer.write(outcome.messages)
    return outcome.code
