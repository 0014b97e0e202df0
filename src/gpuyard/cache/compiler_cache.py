"""The compiler cache of one cell's build. Light to import: a no-op build never starts it."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard.cache.launcher.session import LAUNCHER, PREFIX, SIGNATURE
from gpuyard.cache.stats import CacheStats as CacheStats
from gpuyard.model.cache import chosen_remote
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.protocol import Toolchain

if TYPE_CHECKING:
    from gpuyard.cache.services import Services


class CompilerCache:
    """Caches nothing: what `--no-cache` gives."""

    # By CMake language; the same from run to run.
    launchers: Mapping[str, tuple[str, ...]] = {}
    # For every CMake, Ninja and Conan process. Read it after `start`; it may hold credentials.
    env: Mapping[str, str] = {f"{PREFIX}FOLDER": ""}

    def start(self) -> None:
        """Call before anything is compiled, from any thread, any number of times."""

    def stats(self) -> CacheStats | None:
        """None if nothing was cached. Call before `close`."""
        return None

    def blame(self, log: str) -> str:
        """A hint if the log shows that a launcher failed, not the compiler."""
        return ""

    def close(self) -> None:
        """Stop whatever `start` began, and warn of what went wrong."""


class _LaunchedCache(CompilerCache):
    def __init__(
        self, workspace: Workspace, toolchain: Toolchain, folder: Path, store: Store
    ) -> None:
        self.launchers = dict.fromkeys(toolchain.compilers, LAUNCHER)
        self._build = (workspace, toolchain, folder, store, chosen_remote(workspace.config.cache))
        self._lock = threading.Lock()
        self._services: Services | None = None

    def start(self) -> None:
        from gpuyard.cache.services import Services

        with self._lock:
            if self._services is None:
                self._services = Services(*self._build)
                self.env = {**self.env, **self._services.start()}

    def stats(self) -> CacheStats | None:
        return self._services.stats() if self._services else None

    def blame(self, log: str) -> str:
        if SIGNATURE in log or f'File "{Path(__file__).parents[1]}' in log:
            return "the compiler cache's launcher failed, not the compiler: --no-cache turns it off"
        return ""

    def close(self) -> None:
        with self._lock:
            if self._services:
                self._services.close()


def open_cache(
    workspace: Workspace, toolchain: Toolchain, folder: Path, store: Store, enabled: bool
) -> CompilerCache:
    """The cache for the cell that is built in `folder`."""
    return _LaunchedCache(workspace, toolchain, folder, store) if enabled else CompilerCache()
