"""CMake and Ninja as a `BuildSystem`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

from gpuyard.cache.compiler_cache import WHOLE_BUILD
from gpuyard.execution.context import CellContext
from gpuyard.execution.disk import requiring_room
from gpuyard.model.packages import Package
from gpuyard.model.sources import SourcePin
from gpuyard.noop import signature
from gpuyard.process import Argv, temporary_directory
from gpuyard.systems import ninja
from gpuyard.systems.cmake import commands, file_api, sources
from gpuyard.systems.cmake.detection import reuse_detection
from gpuyard.systems.cmake.sub_builds import (
    TOOLCHAIN_FILE,
    custom_command_environment,
    force_custom_commands,
    sub_build_environment,
)
from gpuyard.systems.diagnostics import report_warnings
from gpuyard.systems.project_text import (
    BUILDING,
    CONFIGURING,
    CONFIGURING_WITH_PINS,
    FILE_DOWNLOAD,
    download_variables,
    project_text,
)
from gpuyard.systems.protocol import Description, Object, Test
from gpuyard.toolchain.inherited import network_variables
from gpuyard.toolchain.programs import cmake_program, ninja_program

# CMake would not install over a file whose time is within a second, whatever it holds.
_COPY_ALWAYS = {"CMAKE_INSTALL_ALWAYS": "1"}
# Options such as CMAKE_CXX_FLAGS can change what CMake finds out about the compilers.
_COMPILER_OPTION = re.compile(r"CMAKE_(\w+_(FLAGS|COMPILER)|SYSROOT)")


class CMake:
    OBJECT_RECORDS: ClassVar[Sequence[str]] = (ninja.LOG, ninja.DEPS_LOG)

    @staticmethod
    def can_build(source: Path) -> bool:
        return (source / "CMakeLists.txt").is_file()

    @staticmethod
    def claims(source: Path) -> bool:
        return CMake.can_build(source)

    def __init__(self, context: CellContext, package: Package) -> None:
        self._context = context
        self._package = package
        self._folder = context.package_folder(package)
        variables = commands.cache_variables(context, package)
        self._variables = sources.with_pins(variables, context, package.sources, self._folder)

    def settings(self) -> Mapping[str, object]:
        return {"CMake": signature(cmake_program()), **self._variables}

    def configure(self) -> None:
        context, package = self._context, self._package
        sources.provide(context.store, package.sources, self._folder)
        calls = CONFIGURING if package.sources is None else CONFIGURING_WITH_PINS
        network = download_variables(context, package, calls)
        with self._checking_downloads() as flags:
            self._configure(self._folder, self._variables, network, flags)
        force_custom_commands(context, package, self._folder / "build.ninja")
        context.require_listed(package, sources.copied_files(self._folder))
        if package.sources is None and (names := sources.downloaded(self._folder)):
            context.reporter.note(
                f"{package.name} downloads {', '.join(names)} at each clean start: "
                "`gpuyard lock --sources` pins that"
            )

    @contextmanager
    def downloading(self, known: Iterable[SourcePin]) -> Iterator[sources.Found]:
        """Configure in a temporary directory, and let CMake download all but what is `known`."""
        context = self._context
        with temporary_directory(parent=str(context.folder)) as scratch:
            folder, trace = scratch / "build", scratch / "trace.json"
            variables = commands.cache_variables(context, self._package)
            variables = sources.with_pins(variables, context, known, folder)
            flags = commands.tracing(trace)
            self._configure(
                folder, variables | {"GPUYARD_SOURCES": "locking"}, network_variables(), flags
            )
            yield sources.found_in(folder, trace, file_api.read_description(folder).build_files)

    @contextmanager
    def _checking_downloads(self) -> Iterator[Sequence[str]]:
        """Yield flags for CMake. A trace slows it, so only a package that may download gets one."""
        context, package, pins = self._context, self._package, self._package.sources
        if pins is None or not (pins or FILE_DOWNLOAD.search(project_text(context, package))):
            yield ()
            return
        with temporary_directory(parent=str(context.folder)) as scratch:
            yield commands.tracing(trace := scratch / "trace.json")
            sources.require_pinned_files(context, pins, self._folder, trace)

    def _configure(
        self,
        folder: Path,
        variables: Mapping[str, commands.Value],
        network: Mapping[str, str],
        flags: Sequence[str] = (),
    ) -> None:
        context = self._context
        file_api.ask_for_description(folder)
        own = self._package.options_for(context.cell, None)
        may_reuse = context.use_cache and not any(map(_COMPILER_OPTION.match, own))
        detected = reuse_detection(context, folder, self._package) if may_reuse else {}
        argv = commands.configure(self._package.source, folder, variables, detected)
        env = {**network, TOOLCHAIN_FILE: str(variables[TOOLCHAIN_FILE])}
        env |= custom_command_environment(context, self._package)
        with requiring_room(folder):
            self._run("configuring", [*argv, *flags], env)

    def build(self, targets: Sequence[str] = (), *, default: bool = True) -> bool:
        context, name = self._context, self._package.name
        env = sub_build_environment(context, self._package) | _COPY_ALWAYS
        env |= download_variables(context, self._package, BUILDING)
        # A clean start builds sub-builds again, so they need the cache too.
        env |= {key: ";".join(value) for key, value in context.cache.cmake_variables.items()}
        argv: Argv = [ninja_program(), "-C", self._folder]
        if context.only_share:
            if first := ninja.prerequisites_of_objects(self._folder):  # a generator must be whole
                self._run("compiling", [*argv, "--", *first], env | WHOLE_BUILD)
            argv = [*argv, *ninja.KEEP_GOING]
        run_ninja = partial(
            context.run,
            f"compiling {name}",
            [*argv, "--", *targets, *(["all"] if default else [])],
            log=context.log(name),
            package=self._package,
            timings=partial(ninja.command_timings, self._folder),
            env=env | context.process_mark(self._package),
        )
        output = run_ninja()
        if ninja.remove_orphaned_modules(self._folder):
            output = run_ninja()
        report_warnings(context, name, output)
        return ninja.NO_WORK not in output

    def install(self, destdir: Path) -> list[Path]:
        argv = commands.install(self._folder, self._context.prefix)
        self._run("installing", argv, {"DESTDIR": str(destdir), **_COPY_ALWAYS})
        manifest = self._folder / "install_manifest.txt"
        lines = manifest.read_bytes().splitlines() if manifest.exists() else []
        return [Path(os.fsdecode(line)) for line in lines]

    def describe(self) -> Description:
        return file_api.read_description(self._folder)

    def objects(self) -> list[Object]:
        return ninja.objects(self._folder)

    def tracked_inputs(self, targets: Sequence[str] = ()) -> set[str]:
        return ninja.inputs(self._folder, ["all", *targets])

    def untracked_inputs(self) -> set[str]:
        return set()

    def tests(self) -> list[Test]:
        return []

    def outputs(self) -> set[str]:
        return ninja.outputs(self._folder)

    def has_work(self, files: Sequence[Path] = ()) -> bool:
        return ninja.has_work(self._folder, files)

    def _run(self, step: str, argv: Argv, env: Mapping[str, str]) -> None:
        context, name = self._context, self._package.name
        env = {**env, **context.process_mark(self._package)}
        context.run(f"{step} {name}", argv, log=context.log(name), package=self._package, env=env)
