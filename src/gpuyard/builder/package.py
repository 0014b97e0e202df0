"""Configure, build and install one package of one cell."""

import hashlib
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuyard.builder import cmake, file_api, ninja
from gpuyard.builder.auditing import read_archs
from gpuyard.builder.context import CellContext
from gpuyard.builder.detection import reuse_detection
from gpuyard.builder.prefix import Prefix, files_below
from gpuyard.builder.results import BuiltPackage
from gpuyard.builder.state import FILE_NAME, PackageState, SignatureCache, write_state
from gpuyard.files import remove
from gpuyard.model.packages import Package
from gpuyard.noop import signature, signatures
from gpuyard.process import Argv
from gpuyard.toolchain.files import SEARCH_PATHS
from gpuyard.toolchain.programs import ninja_program

_WARNING = re.compile(r"\bwarning( #[\w-]+)? ?:")
# Options such as CMAKE_CXX_FLAGS can change what CMake finds out about the compilers.
_COMPILER_OPTION = re.compile(r"CMAKE_(\w+_(FLAGS|COMPILER)|SYSROOT)")


class PackageBuild:
    def __init__(
        self, context: CellContext, prefix: Prefix, package: Package, state: PackageState
    ) -> None:
        self.package = package
        self.state = state
        self._context = context
        self._prefix = prefix
        self._folder = context.folder / "packages" / package.name
        self._log = context.log(package.name)
        self._variables = cmake.cache_variables(context, package)
        searched = [context.env.get(name) for name in SEARCH_PATHS if name != "LD_LIBRARY_PATH"]
        self._environment = ascii((context.toolchain.identity, searched))
        key = (package.source, self._variables, cmake.flag_variables(), self._environment)
        self._settings = hashlib.sha256(ascii(key).encode()).hexdigest()
        self._had_work = False

    def is_up_to_date(self, cache: SignatureCache) -> bool:
        state = self.state
        return state.settled and state.settings == self._settings and cache.match(state.files)

    def result(self) -> BuiltPackage:
        installed = tuple(f"{self._prefix.folder}/{name}" for name in self.state.installed)
        return BuiltPackage(self.package, self._folder, installed, not self._had_work, self.state)

    def run(self) -> None:
        context, state, name = self._context, self.state, self.package.name
        started = time.monotonic()
        self._log.unlink(missing_ok=True)
        context.reporter.note(f"{context.cell.backend.name}: building {name}")
        if state.environment != self._environment or any(self._backdated_files()):
            # Ninja sees only other commands and newer files. Without its log, it runs everything.
            for stale in [self._folder / ".ninja_log", *self._folder.glob("gpuyard-*")]:
                remove(stale)
            state.settings = ""
        if state.settings != self._settings or not (self._folder / "build.ninja").exists():
            state.settings = ""
        state.environment, state.settled = self._environment, False
        write_state(self._folder, state)
        if not state.settings:
            self._configure()
        self._compile()
        self._install()
        if self._had_work:
            state.seconds = time.monotonic() - started
        self._record()

    def _backdated_files(self) -> Iterator[str]:
        """List files that changed after the last build yet bear an earlier time, as after `mv`."""
        own = {f"{self._prefix.folder}/{name}" for name in self.state.installed}
        for path, known in self.state.files.items():
            if signature(path) != known and path not in own:
                with suppress(OSError):
                    if (
                        Path(path).stat().st_mtime_ns
                        < (self._folder / FILE_NAME).stat().st_mtime_ns
                    ):
                        yield path

    def _configure(self) -> None:
        """Start from an empty cache, so that a removed option is really gone. Objects stay."""
        context, folder = self._context, self._folder
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        for findings in folder.glob("CMakeFiles/*/CMakeSystem.cmake"):
            shutil.rmtree(findings.parent)
        file_api.ask_for_code_model(folder)
        may_reuse = context.use_cache and not any(map(_COMPILER_OPTION.match, self.package.options))
        detected = reuse_detection(context, folder) if may_reuse else {}
        argv = cmake.configure(self.package.source, folder, self._variables, detected)
        context.run(f"configuring {self.package.name}", argv, log=self._log)
        self.state.settings, self._had_work = self._settings, True
        write_state(folder, self.state)

    def _compile(self) -> None:
        context, name = self._context, self.package.name
        argv: Argv = [ninja_program(), "-C", self._folder]
        timings = partial(ninja.command_timings, self._folder)
        output = context.run(f"compiling {name}", argv, log=self._log, timings=timings)
        self._had_work |= "no work to do" not in output
        if _WARNING.search(output):
            context.reporter.warn(f"{name} compiled with warnings: see {self._log}")

    def _install(self) -> None:
        """Install into a staging directory, from which the prefix takes what has changed."""
        context, name, prefix = self._context, self.package.name, self._prefix.folder
        remove(staging := self._folder / "gpuyard-staging")
        argv = cmake.install(self._folder, prefix)
        context.run(f"installing {name}", argv, log=self._log, env={"DESTDIR": str(staging)})
        staged = files_below(Path(f"{staging}{prefix}"))
        for path in files_below(staging):
            if not Path("/", path).is_relative_to(prefix):
                context.reporter.warn(f"{name}: /{path} is outside the prefix: left out")
        self._had_work |= self._prefix.install(name, staged, move=True)
        self.state.installed = list(staged)
        remove(staging)

    def _record(self) -> None:
        state, model = self.state, file_api.read_code_model(self._folder)
        installed = [self._prefix.folder / name for name in state.installed]
        compiled = {artifact.resolve().name for artifact in model.artifacts}
        # A project with no install() rules is audited where it was built.
        state.binaries = read_archs(installed or model.artifacts, lambda it: it.name in compiled)
        made = [*installed, *model.artifacts, self._folder / "build.ninja"]
        state.files = signatures([*ninja.input_files(self._folder), *model.inputs, *made])
        # Asked after the signatures, so that a file saved during the build is not missed.
        state.settled = not ninja.has_work(self._folder)
        write_state(self._folder, state)
