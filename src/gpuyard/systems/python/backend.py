"""Run a package's own PEP 517 back end with the cell's toolchain and caches."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gpuyard.errors import BuildError, ConfigError
from gpuyard.execution.context import CellContext
from gpuyard.execution.hidden import hidden_warning, named_variables
from gpuyard.execution.runner import ReadTimings
from gpuyard.execution.sandbox import Access
from gpuyard.files import remove, write_atomically
from gpuyard.model.packages import Package
from gpuyard.model.pyproject import MESON_PYTHON, SCIKIT_BUILD, build_backend
from gpuyard.process import Argv
from gpuyard.systems.project_text import project_text, source_files
from gpuyard.systems.python.environment import build_environment, unmet_torch
from gpuyard.systems.python.origins import files_below
from gpuyard.systems.python.variables import OWN, BackEndSetup
from gpuyard.systems.records import reads_below
from gpuyard.toolchain.python import Python, Torch

if TYPE_CHECKING:
    from build import ProjectBuilder

_NO_TARGET = "gpuyard-only-configures"
# Back ends that configure and then run Ninja, and the settings that stop them in between.
_STOP_BEFORE_NINJA = {
    SCIKIT_BUILD: {"build.targets": _NO_TARGET},
    MESON_PYTHON: {"compile-args": _NO_TARGET},
}


def work_folder(context: CellContext, package: Package) -> Path:
    """It is as deep as the package's own build folder, so that they share cached objects."""
    return context.folder / "wheels" / package.name


def build_wheel(
    context: CellContext, package: Package, python: Python, torch: Torch | None
) -> Path:
    """Build from nothing, and return the wheel as the back end made it: not yet fit to ship."""
    remove(folder := work_folder(context, package))
    log = context.log(f"{package.name}-wheel")
    log.unlink(missing_ok=True)
    step = f"building the wheel of {package.name} for Python {python.name}"
    context.reporter.note(f"{context.cell.backend.label}: {step}")
    back_end = BackEnd(context, package, python, torch, folder, log)
    named = named_variables(project_text(context, package))
    if warning := hidden_warning(package.name, named, back_end.given_variables()):
        context.reporter.warn(warning)
    back_end.prepare()
    wheel = back_end.build()
    context.require_listed(package, reads_below(folder), Path(python.executable))
    return wheel


def build_sdist(
    context: CellContext, package: Package, python: Python, torch: Torch | None
) -> Path:
    """Return the source archive that the back end makes."""
    remove(folder := work_folder(context, package))
    log = context.log(f"{package.name}-sdist")
    back_end = BackEnd(context, package, python, torch, folder, log)
    back_end.prepare("sdist")
    return back_end.build("packing the sources of", kind="sdist")


@dataclass
class BackEnd:
    """The back end of one package for one Python, which builds in `folder`."""

    context: CellContext
    package: Package
    python: Python
    torch: Torch | None
    folder: Path
    log: Path

    @cached_property
    def name(self) -> str:
        return build_backend(self.package.source)

    @property
    def uses_ninja(self) -> bool:
        """Return whether it leaves a Ninja file of its own in the folder."""
        return self.name in _STOP_BEFORE_NINJA

    def settings(self) -> Mapping[str, object]:
        """Return by name what the project is told, apart from its toolchain."""
        return {
            "Python": (self.python.executable, self.python.build),
            "torch": self.torch,
            "wheel.config_settings": self.package.config_settings,
            **self._setup.cmake_variables,
        }

    def given_variables(self) -> dict[str, str]:
        own = self._setup.variables(Path(self.python.executable))
        return {**self.context.environment(self.package).variables, **own}

    def prepare(self, kind: Literal["wheel", "sdist"] = "wheel") -> None:
        """Write the files that it reads, and ask it what else it requires."""
        self._setup.write_files()
        with self._builder("configuring") as builder:
            more = builder.get_requires_for_build(kind, self._setup.config_settings())
            requires = sorted(builder.build_system_requires | more)
        write_atomically(self._requires_file, json.dumps(requires))
        if self.torch and (unmet := unmet_torch(requires, self.torch)):
            self.context.reporter.warn(f"{unmet[0]} is asked for; using torch {self.torch.version}")

    def configure(self) -> None:
        """Prepare, and have it do all that comes before compiling, if it can stop there."""
        self.prepare()
        try:
            if self.uses_ninja:
                self.build("configuring", _STOP_BEFORE_NINJA[self.name])
        except BuildError:
            if not (self.folder / "build.ninja").exists():
                raise
            write_atomically(self.log, f"gpuyard stopped {self.name} once it had configured.\n")

    def build(
        self,
        step: str = "building",
        settings: Mapping[str, str] = {},
        kind: Literal["wheel", "sdist"] = "wheel",
    ) -> Path:
        with self._builder(step) as builder:
            whole = {**self._setup.config_settings(), **settings}
            built = Path(builder.build(kind, self.folder / OWN / "built", whole))
        if kind == "wheel" and self.name.partition(".")[0] in ("", "setuptools"):
            self._refuse_ready_made(built)
        return built

    def run(
        self,
        step: str,
        argv: Argv,
        env: Mapping[str, str] = {},
        timings: ReadTimings = None,
        writes: Sequence[Path] = (),
    ) -> str:
        """Run a command as the back end would, and return its output."""
        context, package = self.context, self.package
        return context.run(
            f"{step} {package.name}",
            argv,
            log=self.log,
            package=package,
            timings=timings,
            env={**self._setup.variables(self._python()), **context.process_mark(package), **env},
            cwd=package.source,
            access=Access(writes, Path(self.python.executable)),
        )

    def _refuse_ready_made(self, wheel: Path) -> None:
        """Refuse a wheel that setup.py got elsewhere: setuptools leaves a copy of what it packs."""
        with zipfile.ZipFile(wheel) as archive:
            files = {(Path(it.filename).name, it.file_size) for it in archive.infolist()}
        if not (held := {name for name, _ in files if re.search(r"\.so(\.\d+)*$", name)}):
            return
        made = (it for it in files_below(self.folder) if not it.is_relative_to(self.folder / OWN))
        own = source_files(self.package.source, self.context.workspace.root / "build")
        alike = (it for it in own if it.name in held and it.is_file())
        if held.isdisjoint(it.name for it in made) and files.isdisjoint(
            (it.name, it.stat().st_size) for it in alike
        ):
            wheel.unlink()
            raise BuildError(
                f"{self.package.name}: setup.py gave a ready-made wheel, whose {min(held)} "
                "was not built from these sources",
                "in the package's `env`, set the variable that makes it build; "
                "its name often ends in FORCE_BUILD",
            )

    @cached_property
    def _setup(self) -> BackEndSetup:
        return BackEndSetup(self.context, self.package, self.python, self.folder, self.name)

    @property
    def _requires_file(self) -> Path:
        return self.folder / OWN / "requires.json"

    def _python(self) -> Path:
        if self._requires_file.exists():
            requires = json.loads(self._requires_file.read_bytes())
        else:
            from build import ProjectBuilder

            requires = ProjectBuilder(self.package.source).build_system_requires
        return build_environment(self.context.store, self.python, requires, self.torch)

    @contextmanager
    def _builder(self, step: str) -> Iterator["ProjectBuilder"]:
        # Slow to import, and most builds run no back end.
        from build import BuildBackendException, BuildException, ProjectBuilder

        name = self.package.name

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            # The hook's answer comes back through the folder that its last word names.
            self.run(step, cmd, extra_environ or {}, writes=[Path(cmd[-1])])

        try:
            with warnings.catch_warnings(record=True) as remarks:  # the back end's own, passed on
                yield ProjectBuilder(self.package.source, str(self._python()), run)
        except BuildBackendException as error:
            if isinstance(error.exception, BuildError):
                raise error.exception from None
            raise BuildError(f"{name}: {error}", f"see [build-system], and {self.log}") from None
        except BuildException as error:
            raise ConfigError(f"{name}: {error}", "correct its pyproject.toml") from None
        with self.log.open("a", encoding="utf-8") as file:
            file.writelines(f"warning: {remark.message}\n" for remark in remarks)
