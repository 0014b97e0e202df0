"""Configure a package as if its build directory were new, and keep the objects that are there."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuyard.builder.cmake_trace import matches, read_trace
from gpuyard.builder.folders import process_mark
from gpuyard.builder.state import UNKNOWN, Configuration, PackageState, file_time, write_state
from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import requiring_room
from gpuyard.files import file_sha256
from gpuyard.model.packages import Package
from gpuyard.noop import signature, signatures
from gpuyard.systems.cmake import commands, file_api, ninja
from gpuyard.systems.cmake.detection import reuse_detection
from gpuyard.systems.cmake.sub_builds import (
    TOOLCHAIN_FILE,
    custom_command_environment,
    reset_sub_builds,
)
from gpuyard.toolchain.programs import cmake_program

# Options such as CMAKE_CXX_FLAGS can change what CMake finds out about the compilers.
_COMPILER_OPTION = re.compile(r"CMAKE_(\w+_(FLAGS|COMPILER)|SYSROOT)")
# What CMake, Ninja and gpuyard keep up to date by themselves.
_MANAGED = re.compile(
    r"CMakeFiles|\.cmake|\.ninja_.*|build\.ninja|compile_commands\.json|gpuyard-.*"
)


def is_current(configuration: Configuration) -> bool:
    """Check that all that CMake read, or looked for, is as it was."""
    return signatures(configuration.files) == configuration.files and all(
        matches(pattern).digest == digest for pattern, digest in configuration.searches.items()
    )


def configure(
    context: CellContext,
    package: Package,
    variables: Mapping[str, commands.Value],
    state: PackageState,
) -> None:
    """Run CMake from an empty cache, so that no old option, default or search result survives."""
    folder = context.package_folder(package)
    # An interrupted run has not listed what it wrote.
    generated = {*state.generated, *_written_since(folder, state.configuring or file_time(folder))}
    state.settings, state.configuring = "", state.configuring or file_time(folder)
    write_state(folder, state)
    for path in generated if not _has_downloads(folder, state) else ():
        Path(path).unlink(missing_ok=True)
    reset_sub_builds(folder, Path(str(variables[TOOLCHAIN_FILE])))
    started = _run_cmake(context, package, variables)
    if _remove_dead_outputs(folder):  # CMake may now be the one to write them
        _run_cmake(context, package, variables)
    state.configuration = _read_configuration(context, folder, started)
    _keep_unchanged_times(state, list(_written_since(folder, state.configuring)))
    state.configuration.files |= signatures(state.configuration.files.keys() & state.generated)
    state.configuring = 0


def _run_cmake(
    context: CellContext, package: Package, variables: Mapping[str, commands.Value]
) -> int:
    folder = context.package_folder(package)
    (folder / "CMakeCache.txt").unlink(missing_ok=True)
    for findings in folder.glob("CMakeFiles/*/CMakeSystem.cmake"):
        shutil.rmtree(findings.parent)
    file_api.ask_for_code_model(folder)
    own = package.options_for(context.cell, None)
    may_reuse = context.use_cache and not any(map(_COMPILER_OPTION.match, own))
    detected = reuse_detection(context, folder) if may_reuse else {}
    argv = [
        *commands.configure(package.source, folder, variables, detected),
        *commands.trace(folder),
    ]
    started = file_time(folder)
    with requiring_room(folder):
        step, log = f"configuring {package.name}", context.log(package.name)
        context.run(
            step,
            argv,
            log=log,
            env={process_mark(folder): "1", TOOLCHAIN_FILE: str(variables[TOOLCHAIN_FILE])}
            | custom_command_environment(context),
        )
    return started


def _read_configuration(context: CellContext, folder: Path, started: int) -> Configuration:
    listfiles = file_api.read_listfiles(folder)
    trace = read_trace(folder / commands.TRACE, ignored=[context.folder, context.store.home])
    (folder / commands.TRACE).unlink()
    own = [folder / name for name in ("CMakeCache.txt", "build.ninja", ".cmake/api/v1/reply")]
    files = signatures([*listfiles, *trace.files, *own, cmake_program()])
    variables: set[str] = set()
    for path in listfiles:
        if path.is_file() and not path.is_relative_to(folder):
            variables.update(re.findall(r"ENV\{(\w+)\}", path.read_text("latin-1")))
            if path.stat().st_ctime_ns > started:  # saved while CMake ran
                files[str(path)] = UNKNOWN
    searches = {pattern: matches(pattern).digest for pattern in trace.patterns}
    targets = file_api.read_target_names(folder)
    return Configuration(
        files, searches, sorted(variables), trace.sub_builds, trace.downloads, targets
    )


def _has_downloads(folder: Path, state: PackageState) -> bool:
    """Check for files that it would take the network to write again."""
    nested = any(path.endswith("/CMakeCache.txt") for path in state.generated)
    return nested or state.configuration.downloads or (folder / "_deps").exists()


def _written_since(folder: Path, time: int) -> Iterator[str]:
    """List the files that a project's own commands, such as configure_file(), have written."""
    outputs = {f"{folder}/{name}" for name in [*ninja.read_log(folder), "CMakeCache.txt"]}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "_deps" and not _MANAGED.fullmatch(name)]
        for path in (f"{parent}/{name}" for name in files if not _MANAGED.fullmatch(name)):
            if path not in outputs and os.lstat(path).st_ctime_ns >= time:
                yield path


def _keep_unchanged_times(state: PackageState, written: list[str]) -> None:
    """Give a file that came out the same its old time, so that nothing is compiled for it."""
    before = state.generated
    state.generated = {path: before[path] for path in before if os.path.lexists(path)}
    for path in map(Path, written):
        digest = file_sha256(path) if path.is_file() and not path.is_symlink() else ""
        old_digest, old_time, old_signature = before.get(str(path), ("", 0, UNKNOWN))
        # Objects may have been compiled from an edited copy.
        is_same = digest == old_digest != "" and state.files.get(str(path)) == old_signature
        if is_same:
            os.utime(path, ns=(old_time, old_time))
            state.files[str(path)] = signature(path)
        state.generated[str(path)] = (digest, path.lstat().st_mtime_ns, signature(path))


def _remove_dead_outputs(folder: Path) -> bool:
    """Remove what no rule makes any more, or a deleted generator's header would still be found."""
    dead = [folder / name for name in ninja.dead_outputs(folder)]
    # Not `ninja -t cleandead`, which also removes a generated source that is now checked in.
    files = [p for p in dead if p.is_file() and p.parent.resolve().is_relative_to(folder.resolve())]
    for path in files:
        path.unlink(missing_ok=True)
    ninja.forget(folder, {name for name in ninja.read_log(folder) if folder / name in dead})
    return any("CMakeFiles" not in path.parts for path in files)
