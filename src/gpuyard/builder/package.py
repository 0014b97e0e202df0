"""Configure, build and install one package of one cell."""

import hashlib
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from gpuyard.builder.auditing import read_package, suggesting_force_archs
from gpuyard.builder.checkpoint import take_checkpoint
from gpuyard.builder.cmake_trace import files_in, matches
from gpuyard.builder.configure import configure, is_current
from gpuyard.builder.folders import process_mark
from gpuyard.builder.prefix import Prefix, files_below
from gpuyard.builder.results import BuiltPackage
from gpuyard.builder.state import PackageState, SignatureCache, write_state
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.files import remove
from gpuyard.model.packages import Package
from gpuyard.noop import signatures
from gpuyard.process import Argv, end_marked
from gpuyard.systems.cmake import commands, file_api, ninja
from gpuyard.systems.cmake.sub_builds import sub_build_environment
from gpuyard.toolchain.files import SEARCH_PATHS
from gpuyard.toolchain.programs import ninja_program

_WARNING = re.compile(r"\bwarning( #[\w-]+)? ?:")
_MOST_WARNING_LINES = 100
# Environment variables that steer CMake's own commands and searches.
_CMAKE_VARIABLE = re.compile(r"(CMAKE|PKG_CONFIG)_\w+|\w+_ROOT")


class PackageBuild:
    def __init__(
        self,
        context: CellContext,
        prefix: Prefix,
        package: Package,
        state: PackageState,
        needed_files: Callable[[], set[str]],
    ) -> None:
        """`needed_files` names what all that the package needs has put into the prefix."""
        self.package = package
        self.state = state
        self._context = context
        self._prefix = prefix
        self._needed_files = needed_files
        self._folder = context.package_folder(package)
        self._log = context.log(package.name)
        self._variables = commands.cache_variables(context, package)
        self._searched = [context.env.get(name, "") for name in SEARCH_PATHS if "LD_" not in name]
        compilers = signatures(context.toolchain.compilers.values())
        self._environment = _digest(context.toolchain.identity, compilers, self._searched)
        self._had_work = False

    def is_up_to_date(self, cache: SignatureCache) -> bool:
        return self.state.settled and self._matches(cache, self.state.files)

    def agrees_with_prefix(self, cache: SignatureCache) -> bool:
        """Check that no other package has since changed what this one read or installed there."""
        prefix = f"{self._prefix.folder}/"
        shared = {
            path: known for path, known in self.state.files.items() if path.startswith(prefix)
        }
        return self._matches(cache, shared)

    def _matches(self, cache: SignatureCache, files: Mapping[str, int]) -> bool:
        state, name = self.state, self.package.name
        is_same = state.settings == self._settings() and cache.match(files)
        if is_same := is_same and state.overridden == self._prefix.overridden(name):
            self._prefix.confirm(name)
        return is_same

    def _settings(self) -> str:
        read = self.state.configuration.variables
        env = {
            k: v for k, v in self._context.env.items() if k in read or _CMAKE_VARIABLE.fullmatch(k)
        }
        flags, needed = commands.flag_variables(), sorted(self._needed_files())
        return _digest(
            self.package.source,
            self._variables,
            self._environment,
            flags,
            sorted(env.items()),
            needed,
        )

    def result(self) -> BuiltPackage:
        installed = tuple(f"{self._prefix.folder}/{name}" for name in self.state.installed)
        return BuiltPackage(self.package, self._folder, installed, not self._had_work, self.state)

    def run(self) -> None:
        state, started = self.state, time.monotonic()
        self._begin()
        model = self._build_cleanly()
        watched = signatures(model.install_inputs) | state.configuration.files
        for pattern, digest in state.configuration.searches.items():
            watched |= signatures((found := matches(pattern)).paths)
            state.settings = state.settings if found.digest == digest else ""
        state.only_watched = sorted(watched.keys() - state.files.keys())
        state.files |= watched
        self._install()
        self._audit(model)
        # Asked after the signatures, so that a file saved during the build is not missed.
        state.settled = not (model.installs_by_script or ninja.has_work(self._folder))
        if self._had_work:
            state.seconds = time.monotonic() - started
        write_state(self._folder, state)

    def run_targets(self, wanted: Collection[str]) -> dict[str, list[Path]]:
        """Build those of the targets that the package has, and install nothing."""
        self._begin()
        self._configure()
        names = [name for name in wanted if name in self.state.configuration.targets]
        targets = self._build_cleanly(names).targets if names else {}
        write_state(self._folder, self.state)
        return {name: targets[name] for name in names}

    def _begin(self) -> None:
        context, state = self._context, self.state
        if state.running or state.configuring:  # the killed build's watchdog may not be done yet
            end_marked(process_mark(self._folder))
        self._log.unlink(missing_ok=True)
        context.reporter.note(f"{context.cell.backend.label}: building {self.package.name}")
        self._folder.mkdir(parents=True, exist_ok=True)
        if state.environment != self._environment:  # also in a directory of an older gpuyard
            for stale in [self._folder / ".ninja_log", *self._folder.glob("gpuyard-*")]:
                remove(stale)
        state.place = process_mark(self._folder)
        state.environment, state.settled = self._environment, False

    def _configure(self) -> None:
        state = self.state
        if state.settings != self._settings() or not is_current(state.configuration):
            configure(self._context, self.package, self._variables, state)
            state.settings, self._had_work = self._settings(), True

    def _build_cleanly(self, targets: Sequence[str] = ()) -> file_api.CodeModel:
        """Build again if need be: a clean build would not find what the package last installed."""
        state = self.state
        with suggesting_force_archs(self._context.cell, self.package, self._log):
            model = self._build(targets)
        if self._uninstall(lambda path: path in state.files or path in state.configuration.files):
            return self._build(targets)
        return model

    def _build(self, targets: Sequence[str]) -> file_api.CodeModel:
        state = self.state
        self._configure()
        model = file_api.read_code_model(self._folder)
        # With -I, unlike -isystem, an installed header may come before its own source.
        folders = tuple(f"{Path(folder)}/" for folder in model.include_folders)
        self._uninstall(lambda path: path.startswith(folders))
        self._checkpoint(model, after_kill=state.running)
        state.running = True
        write_state(self._folder, state)
        try:
            self._compile(targets)
        except BuildError:
            self._finish_run(model)
            if not ninja.can_read_rules(self._folder):
                state.settings = ""
            write_state(self._folder, state)
            raise
        self._finish_run(model)
        return model

    def _finish_run(self, model: file_api.CodeModel) -> None:
        self._checkpoint(model)
        self.state.running = False

    def _checkpoint(self, model: file_api.CodeModel, *, after_kill: bool = False) -> None:
        undeclared = dict(model.link_inputs)
        # Ninja runs a sub-build once, and never looks at what that reads.
        for name, source in self.state.configuration.sub_builds.items():
            if not Path(source).is_relative_to(self._folder):
                files = [*files_in(Path(source)), *matches(f"{source}/**/*").paths]
                files += [f"{self._prefix.folder}/{each}" for each in self._needed_files()]
                steps = (f"/{name}-configure", f"/{name}-build")
                undeclared |= {s: files for s in ninja.read_log(self._folder) if s.endswith(steps)}
        folders = [*model.include_folders, *model.system_include_folders]
        folders += filter(None, ":".join(self._searched).split(":"))
        take_checkpoint(
            self._context, self.package, self.state, folders, undeclared, after_kill=after_kill
        )

    def _uninstall(self, is_in_the_way: Callable[[str], bool]) -> bool:
        """Take some of the package's own files out of the prefix. Return whether there were any."""
        state, prefix = self.state, self._prefix
        own = set(state.installed) - set(state.overridden) - self._needed_files()
        names = {name for name in own if is_in_the_way(f"{prefix.folder}/{name}")}
        state.installed = [name for name in state.installed if name not in names]
        prefix.uninstall(self.package.name, names)
        return bool(names)

    def _compile(self, targets: Sequence[str]) -> None:
        context, name = self._context, self.package.name
        argv: Argv = [ninja_program(), "-C", self._folder, *(["--", *targets] if targets else [])]
        timings = partial(ninja.command_timings, self._folder)
        env = {
            process_mark(self._folder): "1",
            **sub_build_environment(context, self.package),
        }
        output = context.run(f"compiling {name}", argv, log=self._log, timings=timings, env=env)
        self._had_work |= "no work to do" not in output
        if _WARNING.search(output):
            lines = [] if context.verbose else ninja.messages(output)[:_MOST_WARNING_LINES]
            context.reporter.warn(
                "\n".join([f"{name} compiled with warnings: see {self._log}", *lines])
            )

    def _install(self) -> None:
        """Install into a staging directory, from which the prefix takes what has changed."""
        context, name, prefix = self._context, self.package.name, self._prefix.folder
        remove(staging := self._folder / "gpuyard-staging")
        argv = commands.install(self._folder, prefix)
        context.run(f"installing {name}", argv, log=self._log, env={"DESTDIR": str(staging)})
        for path in files_below(staging):
            if not Path("/", path).is_relative_to(prefix):
                context.reporter.warn(f"{name}: /{path} is outside the prefix: left out")
        staged = files_below(Path(f"{staging}{prefix}"))
        needed = self._needed_files()
        staged = {self._prefix.resolve(each, needed): path for each, path in staged.items()}
        self._had_work |= self._prefix.install(name, staged, move=True)
        self.state.installed, self.state.overridden = list(staged), self._prefix.overridden(name)
        remove(staging)

    def _audit(self, model: file_api.CodeModel) -> None:
        state, prefix = self.state, self._prefix.folder
        installed = [prefix / name for name in state.installed if name not in state.overridden]
        state.files |= signatures(installed)
        # A project with no install() rules is audited where it was built.
        listed = installed if state.installed else None
        state.binaries = read_package(
            self._folder, prefix, listed, model.artifacts, state.configuration.sub_builds.values()
        )


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
