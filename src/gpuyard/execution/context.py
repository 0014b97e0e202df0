"""Hold what every step of one cell's build needs, and run its commands."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuyard.cache.compiler_cache import WHOLE_BUILD, CompilerCache
from gpuyard.errors import BuildError
from gpuyard.events import Reporter
from gpuyard.execution.runner import ReadTimings, Runner
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package
from gpuyard.model.workspace import Workspace
from gpuyard.process import Argv
from gpuyard.store.store import Store
from gpuyard.toolchain import isolation
from gpuyard.toolchain.files import ToolchainFiles, environment
from gpuyard.toolchain.needs import libs_hint
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.python import joined_headers
from gpuyard.toolchain.stubs import with_stubs

# CMake reads these, and with them the same config would build differently from shell to shell.
_CMAKE_OVERRIDES = (
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "CMAKE_INSTALL_MODE",
    "CMAKE_TOOLCHAIN_FILE",
    "DESTDIR",
)


@dataclass
class CellContext:
    workspace: Workspace
    toolchain: Toolchain
    files: ToolchainFiles
    store: Store
    cache: CompilerCache
    runner: Runner
    use_cache: bool = True
    verbose: bool = False
    only_share: bool = False  # in a shard: compiles that are other shards' fail
    ran_commands: bool = False

    @property
    def cell(self) -> Cell:
        return self.toolchain.cell

    @property
    def reporter(self) -> Reporter:
        return self.store.reporter

    @cached_property
    def folder(self) -> Path:
        return self.workspace.cell_folder(self.cell)

    @cached_property
    def prefix(self) -> Path:
        return self.folder / "prefix"

    @cached_property
    def env(self) -> dict[str, str]:
        inherited = environment(self.toolchain)
        return {name: value for name, value in inherited.items() if name not in _CMAKE_OVERRIDES}

    def package_folder(self, package: Package) -> Path:
        return self.folder / "packages" / package.name

    def process_mark(self, package: Package) -> dict[str, str]:
        """Return the variable by which the next build finds what a killed one left running."""
        digest = hashlib.sha256(bytes(self.package_folder(package))).hexdigest()
        return {f"GPUYARD_BUILDING_{digest[:16]}": "1"}

    def python_headers(self, python: Path) -> Path | None:
        """Return None if the compiler can take them from where they are."""
        return joined_headers(python, self.folder) if self.toolchain.host.pinned else None

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    @cached_property
    def _env_with_stubs(self) -> dict[str, str]:
        return with_stubs(self.env, self.toolchain, self.folder)

    def run(
        self,
        step: str,
        argv: Argv,
        *,
        log: Path,
        timings: ReadTimings = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> str:
        """Run a command in the toolchain's environment plus `env`, and return its output."""
        self.ran_commands = True
        self.cache.start()
        share = {} if self.only_share else WHOLE_BUILD
        try:
            output = self.runner.run(
                f"{self.cell.backend.label}: {step}",
                argv,
                env={**self._env_with_stubs, **self.cache.env, **share, **(env or {})},
                log=log,
                cwd=cwd or self.folder,
                timings=timings,
                network=not self.store.offline,
            )
        except BuildError as error:
            text = log.read_text(errors="replace")
            blame = (
                self.cache.blame(text)
                or libs_hint(self.workspace, self.cell.backend, text)
                or isolation.blame(self.toolchain, text)
            )
            raise BuildError(error.message, "; ".join(filter(None, [blame, error.hint]))) from None
        if self.verbose:
            self.reporter.note(output.rstrip())
        return output
