"""What stands behind the launchers while a cell builds, and the tally of what they did."""

import hashlib
import os
import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from gpuyard.cache.launcher.session import EVENTS, LAUNCHER, PREFIX
from gpuyard.cache.sccache import SccacheServer
from gpuyard.cache.stats import CacheStats
from gpuyard.cache.tools import CCACHE, SCCACHE, find_tools
from gpuyard.errors import GpuyardError
from gpuyard.model.cache import Remote
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.protocol import Toolchain

# Part of every key. Raise it when the launcher makes other output from the same command.
_KEY_FORMAT = 1
# In milliseconds. A helper program on PATH would outlive the build.
_REMOTE_OPTIONS = "helper=_builtin_ @connect-timeout=2000 @operation-timeout=4000"


class Services:
    def __init__(
        self,
        workspace: Workspace,
        toolchain: Toolchain,
        cell_folder: Path,
        store: Store,
        remote: Remote | None,
    ) -> None:
        self._workspace = workspace
        self._toolchain = toolchain
        self._cell_folder = cell_folder
        self._store = store
        self._remote = remote
        self._storage = store.home / "compiler-cache"
        self._stack = ExitStack()
        self._folder: Path | None = None
        self._sccache: SccacheServer | None = None

    def start(self) -> dict[str, str]:
        """The launchers' environment; empty if there can be no cache, and they only pass on."""
        tools = find_tools(self._workspace, self._toolchain.cell.backend, self._store)
        if CCACHE not in tools:
            return {}
        try:
            return {PREFIX + name: str(value) for name, value in self._start(tools).items()}
        except (OSError, GpuyardError) as error:
            self._store.reporter.warn(f"building without the compiler cache: {error}")
            return {}

    def _start(self, tools: dict[str, Path]) -> dict[str, str | Path]:
        self._storage.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self._storage).close()
        # ccache splits a command at spaces, and a socket's path is short.
        parent = None if re.fullmatch(r"[\w/.-]{1,60}", tempfile.gettempdir(), re.A) else "/tmp"
        scratch = tempfile.TemporaryDirectory("", "gpuyard-", parent, ignore_cleanup_errors=True)
        self._folder = folder = Path(self._stack.enter_context(scratch))
        (folder / "python").symlink_to(LAUNCHER[0])
        (folder / "launch.py").symlink_to(LAUNCHER[-1])
        (folder / EVENTS).touch()
        self._stack.callback(self._warn)
        if SCCACHE in tools:
            self._sccache = SccacheServer(tools[SCCACHE], self._storage / SCCACHE, folder, LAUNCHER)
            self._stack.callback(self._sccache.stop)
        return {
            "FOLDER": folder,
            "HOME": self._store.home,
            "CHECKOUT": self._workspace.root,
            "CELL": self._cell_folder.resolve(),
            "STORAGE": self._storage / CCACHE,
            "TOOLCHAIN": self._toolchain_digest(),
            "CCACHE": tools[CCACHE],
            "SCCACHE": tools.get(SCCACHE, ""),
            "REMOTE": f"{self._reachable(self._remote)} {_REMOTE_OPTIONS}" if self._remote else "",
        }

    def _reachable(self, remote: Remote) -> str:
        """A URL that ccache can use."""
        if remote.scheme in ("redis", "http"):
            # ccache drops a password that has no user name.
            return remote.url.replace("redis://:", "redis://default:", 1)
        from gpuyard.cache.gateway import gateway

        return self._stack.enter_context(gateway(remote))

    def _toolchain_digest(self) -> str:
        """Covers the host compiler behind nvcc too. Paths in the store name their content."""
        digest = hashlib.sha256(f"{_KEY_FORMAT} {self._toolchain.identity}".encode())
        for _, compiler in sorted(self._toolchain.compilers.items()):
            if not compiler.is_relative_to(self._store.home):
                digest.update(compiler.read_bytes())
        return digest.hexdigest()[:32]

    def stats(self) -> CacheStats | None:
        if not self._folder:
            return None
        counts = Counter(event for event, _ in self._events())
        hits, misses = counts["slice-hit"], counts["slice-miss"]
        if self._sccache and counts["object-miss"]:
            hits, misses = self._sccache.slices()
        return CacheStats(
            counts["object-hit"], counts["object-miss"], counts["untouched"], hits, misses
        )

    def close(self) -> None:
        self._stack.close()

    def _events(self) -> list[tuple[str, str]]:
        if not self._folder or not (self._folder / EVENTS).exists():
            return []
        lines = os.fsdecode((self._folder / EVENTS).read_bytes()).splitlines()
        return [line.partition(" ")[::2] for line in lines]

    def _warn(self) -> None:
        first = dict(reversed(self._events()))
        warn = self._store.reporter.warn
        if "remote" in first:
            warn(f"the remote cache {self._remote} {first['remote']}; the build went on without it")
        if "damaged" in first:
            where = f"{self._storage} or {self._remote}" if self._remote else self._storage
            warn(f"the compiler cache at {where} held damaged entries; they were not used")
        if "failed" in first:
            warn(
                "the compiler cache's launcher failed where the compiler alone succeeded "
                f"({first['failed']}); --no-cache turns it off"
            )
