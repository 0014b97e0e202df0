"""Fetch the cache programs, which are SDKs like any other."""

from pathlib import Path

from gpuyard import vendors
from gpuyard.errors import GpuyardError
from gpuyard.model.cache import chosen_remote
from gpuyard.model.cells import Backend
from gpuyard.model.rows import HOST_PLATFORM
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store

CCACHE = "ccache"


def tool_requests(workspace: Workspace, backend: Backend) -> list[PrefixRequest]:
    """List what a backend's cache needs. One without a toolkit downloads only for a remote."""
    if not backend.version and not chosen_remote(workspace.config.cache):
        return []
    return _requests(workspace, backend)


def find_tools(workspace: Workspace, backend: Backend, store: Store) -> dict[str, Path]:
    """Return the available programs, by name. Warn of one that cannot be fetched."""
    try:
        store.fetch(tool_requests(workspace, backend))
    except GpuyardError as error:
        store.reporter.warn(f"building without part of the compiler cache: {error.message}")
    prefixes = {request.sdk.name: store.find(request) for request in _requests(workspace, backend)}
    return {name: prefix / "bin" / name for name, prefix in prefixes.items() if prefix}


def _requests(workspace: Workspace, backend: Backend) -> list[PrefixRequest]:
    catalog = workspace.catalog
    server = vendors.find(backend.vendor, "server")
    return [
        PrefixRequest(catalog.resolve(name))
        for name in ([CCACHE, server.TOOL] if server else [CCACHE])
        if any(
            row.platform in ("", HOST_PLATFORM)
            for row in catalog.rows(name, catalog.default_version(name))
        )
    ]
