"""Set up the compiler cache for one cell's build, and report what its launchers did."""

import hashlib
import os
import re
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from gpuyard.cache import tunnel
from gpuyard.cache.client import client_path, provide_client
from gpuyard.cache.launcher.build import ALIVE, EVENTS, PREFIX, REMOTE, SIGNATURE
from gpuyard.cache.launcher.ccache import ON_MISS
from gpuyard.cache.tools import CCACHE, find_ccache
from gpuyard.errors import GpuyardError, ToolchainError
from gpuyard.model.cache import Remote, chosen_remote, is_read_only
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.environment import compose
from gpuyard.toolchain.inherited import matching
from gpuyard.toolchain.protocol import Toolchain

# In a shard, for a command that must compile everything.
WHOLE_BUILD = {f"{PREFIX}SHARD": ""}
# Part of every key. Raise it when the launcher makes other output from the same command.
_KEY_FORMAT = 4
# In milliseconds. A helper program on PATH would outlive the build.
_REMOTE_OPTIONS = "helper=_builtin_ @connect-timeout=2000 @operation-timeout=4000"
_PORTS = {"http": 80, "redis": 6379}


@dataclass(frozen=True)
class CacheStats:
    """Slices, the device code of one source for one architecture, count only if objects miss."""

    hits: int = 0
    misses: int = 0
    uncacheable: int = 0
    slice_hits: int = 0
    slice_misses: int = 0
    # Why objects were not cacheable, the commonest first.
    reasons: tuple[str, ...] = ()
    host_misses: int = 0  # sources whose host half was compiled beside the slices

    def __str__(self) -> str:
        text = f"{self.hits} hits, {self.misses} misses"
        if self.uncacheable:
            text += f", {self.uncacheable} not cacheable"
            if self.reasons:
                text += f" ({'; '.join(self.reasons[:3])}{'; ...' * (len(self.reasons) > 3)})"
        if self.slice_hits or self.slice_misses:
            text += f"; device slices: {self.slice_hits} hits, {self.slice_misses} misses"
        return text


class CompilerCache:
    """The cache for the cell that is built in `folder`. Stores nothing unless `enabled`."""

    def __init__(
        self, workspace: Workspace, toolchain: Toolchain, folder: Path, store: Store, enabled: bool
    ) -> None:
        # The launcher also keeps paths out of what ships and of recipes, with or without the cache.
        is_launched = enabled or toolchain.cell.relocatable
        self._client = client_path(folder)
        launcher = (str(self._client),)
        # By CMake language; the same from run to run.
        self.launchers = dict.fromkeys(toolchain.compilers if is_launched else (), launcher)
        self.recipe_variables: dict[str, tuple[str, ...]] = {
            f"CMAKE_{language}_COMPILER_LAUNCHER": launcher for language in toolchain.compilers
        }
        self.cmake_variables = self.recipe_variables if is_launched else {}
        # For every CMake, Ninja and Conan process. Read it after `start`.
        self.env = {f"{PREFIX}FOLDER": ""}
        self._can_map = not (toolchain.host.family == "gcc" and toolchain.host.version < (8,))
        if self._can_map:
            self.env |= {
                f"{PREFIX}HOME": str(store.home),
                f"{PREFIX}CHECKOUT": str(workspace.root),
                f"{PREFIX}CELL": str(folder.resolve()),
                f"{PREFIX}SHIPPED": "1" if toolchain.cell.relocatable else "",
                f"{PREFIX}VENDOR": toolchain.cell.backend.vendor,
            }
        # After `start`: where a sandbox may write, and the server that its tunnel leads to.
        self.folders: list[Path] = []
        self.server: tuple[str, int] | None = None
        self._workspace = workspace
        self._toolchain = toolchain
        self._store = store
        is_shared = enabled and not store.offline
        self._remote = chosen_remote(workspace.config.cache) if is_shared else None
        self._storage = store.home / "compiler-cache"
        self._to_start = enabled
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._event_file: Path | None = None

    def start(self) -> None:
        """Call before anything is compiled, from any thread, any number of times."""
        with self._lock:
            provide_client(self._client, self._toolchain, self._store.home)
            if not self._to_start:
                return
            self._to_start = False
            ccache = find_ccache(self._workspace, self._toolchain.cell.backend, self._store)
            try:
                settings = self._start(ccache) if ccache else {}
            except (OSError, GpuyardError) as error:
                if self._workspace.shard:
                    raise
                self._store.reporter.warn(f"building without the compiler cache: {error}")
            else:
                self.env |= {PREFIX + name: str(value) for name, value in settings.items()}
                self.env |= matching(["CCACHE_MAXSIZE"])

    def env_for(self, identity: str) -> dict[str, str]:
        """Return `env` for a build whose environment has this identity. Call `start` first."""
        if not self._event_file:
            return self.env
        return self.env | {f"{PREFIX}TOOLCHAIN": self._toolchain_digest(identity)}

    def stats(self) -> CacheStats | None:
        """Return None if the cache was not used. Call before `close`."""
        if not self._event_file:
            return None
        events = self._events()
        counts = Counter(event for event, _ in events)
        reasons = Counter(reason[:80] for event, reason in events if event == "uncacheable")
        return CacheStats(
            counts["object-hit"],
            counts["object-miss"],
            counts["uncacheable"],
            counts["slice-hit"],
            counts["slice-miss"],
            tuple(reason for reason, _ in reasons.most_common()),
            counts["host-miss"],
        )

    def blame(self, log: str) -> str:
        """Return a hint if the log shows that a launcher failed, not the compiler."""
        if SIGNATURE in log or f'File "{Path(__file__).parents[1]}' in log:
            return "the compiler cache's launcher failed, not the compiler: --no-cache turns it off"
        return ""

    def close(self) -> None:
        """Stop whatever `start` began, and warn of what went wrong."""
        with self._lock:
            self._stack.close()

    def _start(self, ccache: Path) -> dict[str, str | Path]:
        host = self._toolchain.host
        if not self._can_map:  # it has no -fmacro-prefix-map
            raise ToolchainError(
                f"the cache needs a host_compiler of GCC 8 or newer, and {host.cxx} is {host}",
                'set host_compiler = "gcc/14", or pass --no-cache',
            )
        self._storage.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self._storage).close()
        # ccache splits a command at spaces.
        parent = None if re.fullmatch(r"[\w/.-]+", tempfile.gettempdir(), re.A) else "/tmp"
        scratch = tempfile.TemporaryDirectory("", "gpuyard-", parent, ignore_cleanup_errors=True)
        folder = Path(self._stack.enter_context(scratch))
        (folder / "on-miss").write_text(ON_MISS)
        os.mkfifo(folder / ALIVE)
        self._stack.callback(os.close, os.open(folder / ALIVE, os.O_RDWR))
        if self._remote:
            access = " read-only" if is_read_only(self._workspace.config.cache) else ""
            (folder / REMOTE).write_bytes(os.fsencode(self._remote_setting(self._remote) + access))
        self._event_file = folder / EVENTS
        self._event_file.touch()
        self._stack.callback(self._warn)
        self.folders = [self._storage, folder]
        return {
            "FOLDER": folder,
            "SHARD": str(self._workspace.shard or ""),
            "TOOLCHAIN": self._toolchain_digest(compose(self._toolchain).identity),
            "STORAGE": self._storage / CCACHE,
            "CCACHE": ccache,
        }

    def _remote_setting(self, remote: Remote) -> str:
        url = self._ccache_url(remote)
        if not self._workspace.config.build.sandbox:
            return f"{url} {_REMOTE_OPTIONS}"
        parts = urlsplit(url)
        user, at, address = parts.netloc.rpartition("@")
        self.server = parts.hostname or "", parts.port or _PORTS[parts.scheme]
        inside = parts._replace(netloc=f"{user}{at}127.0.0.1:{tunnel.PORT}").geturl()
        return f"{inside} {_REMOTE_OPTIONS} @header=Host={address}"

    def _ccache_url(self, remote: Remote) -> str:
        if remote.scheme in ("redis", "http"):
            # ccache drops a password that has no user name.
            return remote.url.replace("redis://:", "redis://default:", 1)
        from gpuyard.cache.gateway import gateway  # `requests` would slow every other build

        return self._stack.enter_context(gateway(remote))

    def _toolchain_digest(self, identity: str) -> str:
        text = f"{_KEY_FORMAT} {identity} {self._compilers_digest}"
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @cached_property
    def _compilers_digest(self) -> str:
        """Cover the host compiler behind a device compiler too. Store paths name their content."""
        digest = hashlib.sha256()
        for _, compiler in sorted(self._toolchain.compilers.items()):
            if not compiler.is_relative_to(self._store.home):
                digest.update(compiler.read_bytes())
        return digest.hexdigest()

    def _events(self) -> list[tuple[str, str]]:
        if not self._event_file or not self._event_file.exists():
            return []
        lines = os.fsdecode(self._event_file.read_bytes()).splitlines()
        return [line.partition(" ")[::2] for line in lines]

    def _warn(self) -> None:
        first = dict(reversed(self._events()))
        warn = self._store.reporter.warn
        if "remote" in first:
            warn(f"the remote cache {self._remote} {first['remote']}; the build went on without it")
        elif "upload" in first:
            warn(
                f"the remote cache {self._remote} refused an upload, so the build only read from "
                "it; check the credentials, or set read_only = true under [cache]"
            )
        if "damaged" in first:
            where = f"{self._storage} or {self._remote}" if self._remote else self._storage
            warn(f"the compiler cache at {where} held damaged entries; they were not used")
        if "failed" in first:
            warn(
                "the compiler cache's launcher failed where the compiler alone succeeded "
                f"({first['failed']}); --no-cache turns it off"
            )
