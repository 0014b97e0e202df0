"""The archives that a backend's recipes build from, as rows for the store."""

from contextlib import suppress
from pathlib import Path

import msgspec

from gpuyard.conan.client import resolve_graph
from gpuyard.conan.recipes import fingerprint, with_own_rows
from gpuyard.files import write_atomically
from gpuyard.model.cells import Backend
from gpuyard.model.rows import Row
from gpuyard.model.workspace import Workspace, gpuyard_home
from gpuyard.store.store import Store


def source_rows(workspace: Workspace, backend: Backend, store: Store | None = None) -> list[Row]:
    """List the archives. Conan runs only when a recipe or its config has changed."""
    roots = [recipe.name for recipe in workspace.recipes(backend)]
    if not roots:
        return []
    store = store or Store(gpuyard_home())

    def record() -> Path:
        """Return the saved answer's path, which changes when Conan writes the lockfile."""
        return store.home / "conan" / "sources" / f"{fingerprint(workspace, backend, roots)}.json"

    try:
        rows = msgspec.json.decode(record().read_bytes(), type=list[Row])
    except (OSError, msgspec.DecodeError):
        rows = resolve_graph(workspace, backend, roots, store).sources
        with suppress(OSError):  # a read-only store still serves what it has
            write_atomically(record(), msgspec.json.encode(rows))
    return with_own_rows(workspace, rows)
