"""Fetch ccache, which is an SDK like any other."""

from pathlib import Path

from gpuyard.errors import ConfigError, GpuyardError
from gpuyard.model.cache import chosen_remote
from gpuyard.model.cells import Backend
from gpuyard.model.rows import HOST_PLATFORM
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store

CCACHE = "ccache"


def tool_requests(workspace: Workspace, backend: Backend) -> list[PrefixRequest]:
    """List what a backend's cache needs. One without a toolkit downloads only to share it."""
    is_shared = chosen_remote(workspace.config.cache) or (workspace.config.build.shards or 1) > 1
    return _requests(workspace) if backend.version or is_shared else []


def require_ccache(workspace: Workspace, store: Store) -> None:
    """Fetch it for work that is of no use without it."""
    if not store.fetch(_requests(workspace)):
        raise ConfigError("no ccache is pinned for this machine", "build without shards")


def find_ccache(workspace: Workspace, backend: Backend, store: Store) -> Path | None:
    """Return None if it is not available. Warn if it cannot be fetched."""
    try:
        store.fetch(tool_requests(workspace, backend))
    except GpuyardError as error:
        store.reporter.warn(f"building without the compiler cache: {error.message}")
    prefixes = filter(None, map(store.find, _requests(workspace)))
    return next((prefix / "bin" / CCACHE for prefix in prefixes), None)


def _requests(workspace: Workspace) -> list[PrefixRequest]:
    catalog = workspace.catalog
    rows = catalog.rows(CCACHE, catalog.default_version(CCACHE))
    runs_here = any(row.platform in ("", HOST_PLATFORM) for row in rows)
    return [PrefixRequest(catalog.resolve(CCACHE))] if runs_here else []
