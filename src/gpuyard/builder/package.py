"""Configure, build and install one package of one cell."""

import hashlib
import re
import shutil
import sys
import time
from pathlib import Path

from gpuyard.builder.context import CellContext
from gpuyard.builder.results import BuiltPackage
from gpuyard.builder.settings import cache_variables, flag_variables
from gpuyard.builder.stamp import Signatures, Stamp, backdated_files, read_stamp, write_stamp
from gpuyard.model.packages import Package
from gpuyard.toolchain.files import SEARCH_PATHS
from gpuyard.toolchain.programs import cmake_program, ninja_program
from gpuyard.toolchain.templating import render

_INITIAL_CACHE = Path(__file__).with_name("templates") / "initial-cache.cmake.j2"
_PYTHON_VARIABLES = ("Python_EXECUTABLE", "Python3_EXECUTABLE", "PYTHON_EXECUTABLE")
_STAMP = "gpuyard-stamp"
_SETTINGS = "gpuyard-settings"
_WARNING = re.compile(r"\bwarning( #[\w-]+)? ?:")


class PackageBuild:
    def __init__(self, context: CellContext, package: Package) -> None:
        self._context = context
        self.package = package
        self.folder = context.folder / "packages" / package.name
        self._variables = cache_variables(
            package,
            context.cell,
            context.prefix,
            context.files.toolchain_file,
            context.cache.launchers,
        )
        # These change what a command makes, but not the command.
        searched = [context.env.get(name) for name in SEARCH_PATHS if name != "LD_LIBRARY_PATH"]
        self._surroundings = ascii((context.toolchain.identity, searched))
        key = (package.source, self._variables, flag_variables(), self._surroundings)
        self._settings = hashlib.sha256(repr(key).encode()).hexdigest()
        self.stamp = read_stamp(self.folder / _STAMP)
        self._ran = False

    def is_up_to_date(self, signatures: Signatures) -> bool:
        stamp = self.stamp
        return (
            stamp is not None
            and not stamp.volatile
            and stamp.settings == self._settings
            and signatures.of(stamp.paths) == stamp.signatures
        )

    def result(self) -> BuiltPackage:
        assert self.stamp is not None
        installed, seconds = tuple(self.stamp.installed), self.stamp.seconds
        return BuiltPackage(
            self.package, self.folder, installed, seconds, not self._ran, self.stamp
        )

    def run(self) -> None:
        from gpuyard.builder import ninja
        from gpuyard.builder.install import install, installed_files

        context, name = self._context, self.package.name
        started = time.monotonic()
        log = context.log(name)
        log.unlink(missing_ok=True)
        context.reporter.note(f"{context.cell.backend.name}: building {name}")
        self._start_over_if_ninja_would_miss_a_change()
        is_new = not self._is_configured()
        if is_new:
            self._configure(log)

        output = ""
        # Ninja keeps its slot until it ends, so the last package's kernels would start last, and
        # run alone. Between two runs, a waiting package gets to start its own.
        is_worth_it = is_new and context.toolchain.language and context.runner.is_crowded
        if is_worth_it and (kernels := ninja.device_objects(self.folder)):
            output += self._ninja(f"compiling the kernels of {name}", kernels, log)
        output += self._ninja(f"compiling {name}", [], log)
        if _WARNING.search(output):
            context.reporter.warn(f"{name} compiled with warnings: see {log}")

        copied = install(context, self.folder, log)
        installed = list(map(str, installed_files(self.folder, context.prefix)))
        self._ran = is_new or copied or "no work to do" not in output
        idle = self.stamp is not None and not self._ran
        seconds = self.stamp.seconds if self.stamp and idle else time.monotonic() - started
        self.stamp = self._take_stamp(installed, seconds)
        write_stamp(self.folder / _STAMP, self.stamp)

    def _ninja(self, step: str, targets: list[str], log: Path) -> str:
        from gpuyard.builder import ninja

        spans = self._context.runner.spans
        output = self._context.run(step, [ninja_program(), "-C", self.folder, *targets], log=log)
        run = next(span for span in reversed(spans) if span.name.endswith(step))
        spans += ninja.command_spans(self.folder, run)
        return output

    def _start_over_if_ninja_would_miss_a_change(self) -> None:
        """Ninja sees only other commands and newer files. Without its log, it runs everything."""
        marker = self.folder / "gpuyard-surroundings"
        missed = marker.exists() and marker.read_text() != self._surroundings
        if self.stamp and not missed:
            backdated = set(backdated_files(self.stamp, self.folder / _STAMP))
            missed = bool(backdated - set(self.stamp.installed))
        if missed:
            (self.folder / ".ninja_log").unlink(missing_ok=True)
            (self.folder / _SETTINGS).unlink(missing_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        marker.write_text(self._surroundings)

    def _is_configured(self) -> bool:
        marker = self.folder / _SETTINGS
        return (self.folder / "build.ninja").exists() and (
            marker.exists() and marker.read_text() == self._settings
        )

    def _configure(self, log: Path) -> None:
        """Always from an empty cache, so that a removed option is really gone. Objects stay."""
        from gpuyard.builder.detection import reuse_detection
        from gpuyard.builder.file_api import ask_for_code_model

        context = self._context
        for stale in (_SETTINGS, _STAMP, "CMakeCache.txt"):
            (self.folder / stale).unlink(missing_ok=True)
        for findings in self.folder.glob("CMakeFiles/*/CMakeSystem.cmake"):
            shutil.rmtree(findings.parent)
        ask_for_code_model(self.folder)
        entries: dict[str, tuple[str, object]] = {}
        # Options such as CMAKE_CXX_FLAGS can change what CMake would find.
        steers_compilers = any(
            re.match(r"CMAKE_(\w+_(FLAGS|COMPILER)|SYSROOT)", name) for name in self.package.options
        )
        if context.use_cache and not steers_compilers:
            entries |= reuse_detection(context, self.folder)
        entries["CMAKE_MAKE_PROGRAM"] = ("FILEPATH", ninja_program())
        # Tests load extension modules in this Python; left to search, CMake may take any on PATH.
        entries |= dict.fromkeys(_PYTHON_VARIABLES, ("FILEPATH", sys.executable))
        for name, value in self._variables.items():
            entries[name] = ("BOOL" if isinstance(value, bool) else "STRING", value)
        initial = self.folder / "gpuyard-initial-cache.cmake"
        initial.write_text(render(_INITIAL_CACHE, entries=entries), encoding="utf-8")
        argv: list[str | Path] = [cmake_program(), "-S", self.package.source, "-B", self.folder]
        argv += ["-G", "Ninja", "-C", initial]
        context.run(f"configuring {self.package.name}", argv, log=log)
        (self.folder / _SETTINGS).write_text(self._settings)

    def _take_stamp(self, installed: list[str], seconds: float) -> Stamp:
        from gpuyard.builder import ninja
        from gpuyard.builder.file_api import read_code_model
        from gpuyard.builder.proof import binary_archs

        model = read_code_model(self.folder)
        compiled = {artifact.resolve().name for artifact in model.artifacts}
        # A project with no install() rules is audited where it was built.
        binaries = binary_archs(map(Path, installed) if installed else model.artifacts)
        others = map(str, [*model.artifacts, *model.inputs, self.folder / "build.ninja"])
        paths = sorted({*ninja.input_files(self.folder), *installed, *others})
        signatures = Signatures().of(paths)
        return Stamp(
            settings=self._settings,
            paths=paths,
            signatures=signatures,
            # Asked after the signatures, so that a file saved during the build is not missed.
            volatile=ninja.has_work(self.folder),
            installed=installed,
            binaries=[(str(path), archs, path.name in compiled) for path, archs in binaries],
            seconds=seconds,
        )
