"""Compile CUDA through sccache, which caches nvcc's work on each architecture by itself."""

import re
import socket
import time
from os import fsdecode
from pathlib import Path

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.build import Build
from gpuyard.cache.launcher.command import Command, Result, environment_without, run
from gpuyard.cache.launcher.parallel import JobSlots
from gpuyard.cache.launcher.paths import Paths

_STARTUP_SECONDS = 5
_TARGET = "gpuyard-dependencies"
_RULE = re.compile(rb"^%b:(?:.*\\\n)*.*\n" % _TARGET.encode(), re.MULTILINE)


def compile_sliced(build: Build, command: Command) -> Result:
    command = Paths(build, command).to_compile(command)
    if not _server_answers(build):
        return run(command.argv())
    env = environment_without("SCCACHE_") | {
        "SCCACHE_SERVER_UDS": f"{build.folder}/sccache.socket",
        "SCCACHE_CONF": f"{build.folder}/sccache.toml",
        # If the server has just died, the client starts another, which must not linger.
        "SCCACHE_DIR": f"{build.folder}/sccache",
        "SCCACHE_IDLE_TIMEOUT": "5",
        # Given -MD, sccache preprocesses every architecture twice. Given this, GCC lists the
        # headers of each pass that runs anyway.
        "SUNPRO_DEPENDENCIES": f"/dev/stderr {_TARGET}",
    }
    with JobSlots() as slots:
        argv = command.argv(depfile=False)
        result = run([build.server, *argv, *_threads(command, slots)], env)
    rules = fsdecode(b"".join(_RULE.findall(result.messages)))
    result.messages = _RULE.sub(b"", result.messages)
    if result.code:
        return result
    if not rules:  # The host compiler is not GCC.
        listing = ["-M", "-MT", command.target, "-MF", command.depfile, command.source]
        listed = run([command.compiler, *command.flags, *listing])
        return listed if listed.code else result
    # nvcc's own intermediate files are gone by now.
    headers = [name for name in _in_this_toolkit(depfile.parse(rules)) if Path(name).exists()]
    depfile.write(command.depfile, command.target, [command.source, *headers])
    return result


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


def _threads(command: Command, slots: JobSlots) -> list[str]:
    """nvcc cannot take up a slot once it runs, so it gets those that nobody wants at its start."""
    if any(re.match(r"-t$|-t=?\d|--threads", flag) for flag in command.flags):
        return []
    archs = sum("arch=compute_" in flag for flag in command.flags)
    while len(slots.tokens) < archs - 1 and slots.borrow():
        pass
    return ["--threads", str(1 + len(slots.tokens))] if slots.tokens else []


def _server_answers(build: Build) -> bool:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while build.server and not build.gave_up("sccache"):
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(f"{build.folder}/sccache.socket") == 0:
                return True
        if time.monotonic() > deadline:
            build.record("failed", f"{build.server}: its server does not answer")
            build.give_up("sccache")
        time.sleep(0.02)
    return False
