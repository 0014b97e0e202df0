"""Compile HIP as cached parts, one for each target and one for the host, and join them."""

import hashlib
import os
import shlex
import tempfile
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.command import HIP_TARGET_FLAGS, Command
from gpuyard.cache.launcher.jobserver import Slots
from gpuyard.cache.launcher.objects import LauncherError, cached_compile
from gpuyard.cache.launcher.session import Session
from gpuyard.cache.launcher.spawn import Outcome, run
from gpuyard.vendors.rocm.embed import with_fatbin

_DEVICE_ONLY = ["--offload-device-only", "--no-gpu-bundle-output"]
_HOST_ONLY = ["--offload-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", os.devnull]
_POLL_SECONDS = 0.05


def compile_sliced(session: Session, command: Command, portable: Command) -> Outcome:
    """`portable` is the same command, spelled as in every other build folder."""
    with tempfile.TemporaryDirectory(dir=session.folder) as folder:
        try:
            return _compile(session, command, portable, Path(folder))
        except LauncherError as error:
            return Outcome(1, os.fsencode(str(error)))


def _compile(session: Session, command: Command, portable: Command, folder: Path) -> Outcome:
    plan = run([*command.argv(depfile=False), "-###"])
    if b'"-fcuda-is-device"' not in plan.messages:  # hipcc also compiles plain C
        return run(command.argv())
    bundler, targets = _bundler_step(plan)
    # Each pass leaves some flags to the other.
    flags = [*_without_targets(command.flags), "-Qunused-arguments", *_unit_id(portable)]
    slices = [
        command.part([*flags, *_DEVICE_ONLY, f"--offload-arch={target}"], f"{folder}/{number}.o")
        for number, target in enumerate(targets)
    ]
    host = command.part([*flags, *_HOST_ONLY], f"{folder}/host.o")
    # The host's pass is the shortest, so it goes last.
    outcomes = _side_by_side(session, [*((part, "slice") for part in slices), (host, "host")])
    if failed := [outcome for outcome in outcomes if outcome.code]:
        return failed[0]

    fatbin = folder / "fatbin"
    inputs = [f"-input={path}" for path in [os.devnull, *(part.output for part in slices)]]
    outcomes.append(run([*bundler, *inputs, f"-output={fatbin}"]))
    if outcomes[-1].code:
        return outcomes[-1]

    Path(command.output).write_bytes(with_fatbin(Path(host.output), fatbin))
    # clang's own depfile would lack the headers that only device code includes.
    names = [name for part in [host, *slices] for name in depfile.read(part.depfile)]
    depfile.write(command.depfile, command.target, names)
    return Outcome(0, b"".join(dict.fromkeys(outcome.messages for outcome in outcomes)))


def _bundler_step(plan: Outcome) -> tuple[list[str], list[str]]:
    """How the driver would bundle: the command without its files, and the targets."""
    lines = os.fsdecode(plan.messages).splitlines()
    steps = [shlex.split(line) for line in lines if line.startswith(' "') and "-bundler" in line]
    steps = [step for step in steps if "clang-offload-bundler" in Path(step[0]).name]
    if plan.code or len(steps) != 1 or b'"-fcuda-include-gpubinary"' not in plan.messages:
        raise LauncherError("the compiler does not bundle one code object for each target")
    entries = next(word for word in steps[0] if word.startswith("-targets=")).split(",")[1:]
    bundler = [word for word in steps[0] if not word.startswith(("-input", "-output"))]
    return bundler, [entry.partition("amdhsa--")[2] for entry in entries]


def _unit_id(portable: Command) -> list[str]:
    """clang would derive it from the whole command line, and so from the list of targets."""
    if any(flag.startswith(("-cuid=", "-fuse-cuid=")) for flag in portable.flags):
        return []
    words = [portable.source, portable.target, *_without_targets(portable.flags)]
    return [f"-cuid={hashlib.sha256(os.fsencode(chr(0).join(words))).hexdigest()[:16]}"]


def _without_targets(flags: list[str]) -> list[str]:
    return [flag for flag in flags if not flag.startswith(HIP_TARGET_FLAGS)]


def _side_by_side(session: Session, parts: list[tuple[Command, str]]) -> list[Outcome]:
    """Run as many at once as there are slots, taking up any that come free. Stops at a failure."""
    waiting = parts[::-1]
    started: list[Future[Outcome]] = []
    with Slots() as slots, ThreadPoolExecutor(len(parts)) as pool:
        while True:
            running = [future for future in started if not future.done()]
            if any(f.exception() or f.result().code for f in started if f not in running):
                waiting.clear()
            slots.keep(len(running) + len(waiting) - 1)
            if waiting and (len(running) <= len(slots) or slots.borrow()):
                started.append(pool.submit(cached_compile, session, *waiting.pop()))
            elif running:
                wait(running, _POLL_SECONDS if waiting else None, FIRST_COMPLETED)
            else:
                return [future.result() for future in started]
