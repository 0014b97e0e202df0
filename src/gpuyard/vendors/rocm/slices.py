"""Compile HIP as cached parts, one for each target and one for the host, and join them."""

import hashlib
import os
import shlex
import tempfile
from functools import partial
from pathlib import Path

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.build import Build, LauncherError, OnlyPartError
from gpuyard.cache.launcher.ccache import cached
from gpuyard.cache.launcher.command import Command, Result, run, split_folders
from gpuyard.cache.launcher.embed import with_fatbin
from gpuyard.cache.launcher.parallel import side_by_side
from gpuyard.cache.launcher.paths import Paths
from gpuyard.cache.launcher.whole import compile_whole
from gpuyard.vendors.rocm.slicer import TARGET_FLAGS

_DEVICE_ONLY = ["--offload-device-only", "--no-gpu-bundle-output"]
_HOST_ONLY = ["--offload-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", os.devnull]


def compile_sliced(build: Build, command: Command) -> Result:
    with tempfile.TemporaryDirectory(dir=build.folder) as folder:
        return _compile(build, Paths(build), command, Path(folder))


def _compile(build: Build, paths: Paths, command: Command, folder: Path) -> Result:
    plan = run([*command.argv(depfile=False), "-###"])
    if b'"-fcuda-is-device"' not in plan.messages:  # hipcc also compiles plain C
        return compile_whole(paths, command, [*command.argv(), *paths.macro_maps()])
    bundler, targets = _bundler_step(plan)
    # Each pass leaves some flags to the other.
    flags = [*_without_targets(command.flags), "-Qunused-arguments", *_unit_id(paths, command)]
    slices = [
        command.part([*flags, *_DEVICE_ONLY, f"--offload-arch={target}"], f"{folder}/{number}.o")
        for number, target in enumerate(targets)
    ]
    host = command.part([*flags, *_HOST_ONLY], f"{folder}/host.o")

    def compile_part(part: Command) -> Result:
        result = cached(build, part, partial(_compile_part, paths, part), any_folders=True)
        build.record(f"{'host' if part is host else 'slice'}-{'hit' if result.hit else 'miss'}")
        return result

    # The host's pass is the shortest, so it goes last.
    parts = [part for at, part in enumerate([*slices, host]) if build.owns(command.source, at)]
    results = side_by_side([partial(compile_part, part) for part in parts]) if parts else []
    if failed := [result for result in results if result.code]:
        return failed[0]
    if build.shard:
        raise OnlyPartError

    fatbin = folder / "fatbin"
    inputs = [f"-input={path}" for path in [os.devnull, *(part.output for part in slices)]]
    results.append(run([*bundler, *inputs, f"-output={fatbin}"]))
    if results[-1].code:
        return results[-1]

    # A source with no kernel and no device variable has no such section, also in a plain build.
    joined = with_fatbin(Path(host.output), ".hip_fatbin", fatbin.read_bytes())
    Path(command.output).write_bytes(joined or Path(host.output).read_bytes())
    # clang's own depfile would lack the headers that only device code includes.
    names = [name for part in [host, *slices] for name in depfile.read(part.depfile)]
    depfile.write(command.depfile, command.target, names)
    said = b"".join(dict.fromkeys(result.messages for result in results))
    # The passes are told to keep quiet about unused flags, which the whole command would name.
    lines = plan.messages.splitlines(keepends=True)
    unused = [line for line in lines if b"warning: " in line and line not in said]
    whole = Result(0, b"".join([*unused, said]))
    whole.folders = {alias for result in results for alias in result.folders}
    return whole


def _bundler_step(plan: Result) -> tuple[list[str], list[str]]:
    """Return the driver's bundling command without its files, and the targets."""
    lines = os.fsdecode(plan.messages).splitlines()
    steps = [shlex.split(line) for line in lines if line.startswith(' "') and "-bundler" in line]
    steps = [step for step in steps if "clang-offload-bundler" in Path(step[0]).name]
    if plan.code or len(steps) != 1 or b'"-fcuda-include-gpubinary"' not in plan.messages:
        raise LauncherError("the compiler does not bundle one code object for each target")
    entries = next(word for word in steps[0] if word.startswith("-targets=")).split(",")[1:]
    bundler = [word for word in steps[0] if not word.startswith(("-input", "-output"))]
    return bundler, [entry.partition("amdhsa--")[2] for entry in entries]


def _unit_id(paths: Paths, command: Command) -> list[str]:
    """clang would derive it from the whole command line, and so from the list of targets."""
    if any(flag.startswith(("-cuid=", "-fuse-cuid=")) for flag in command.flags):
        return []
    portable = paths.to_look_up(command)
    flags = _without_targets(split_folders(portable.flags)[1])
    words = [portable.source, paths.object_name(command), *flags]
    return [f"-cuid={hashlib.sha256(os.fsencode(chr(0).join(words))).hexdigest()[:16]}"]


def _without_targets(flags: list[str]) -> list[str]:
    return [flag for flag in flags if not flag.startswith(TARGET_FLAGS)]


def _compile_part(paths: Paths, part: Command) -> Result:
    """Ask the front end itself for a depfile: newer drivers keep -MD from device passes."""
    asked = ["-dependency-file", part.depfile, "-MT", part.target, "-sys-header-deps"]
    passed = [word for flag in asked for word in ("-Xclang", flag)]
    return compile_whole(paths, part, [*part.argv(depfile=False), *paths.macro_maps(), *passed])
