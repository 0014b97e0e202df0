"""The archives that a backend's recipes build from, as rows for the store."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuyard.conan.recipes import fingerprint
from gpuyard.files import write_atomically
from gpuyard.model.cells import Backend
from gpuyard.model.rows import Row
from gpuyard.model.workspace import Workspace, gpuyard_home
from gpuyard.store.store import Store


def source_rows(workspace: Workspace, backend: Backend, store: Store | None = None) -> list[Row]:
    """Conan is asked only when a recipe or its config has changed."""
    roots = [recipe.name for recipe in workspace.recipes(backend)]
    if not roots:
        return []
    store = store or Store(gpuyard_home())

    def record() -> Path:
        """Its name changes when Conan writes the lockfile."""
        return store.home / "conan" / "sources" / f"{fingerprint(workspace, backend, roots)}.json"

    try:
        rows = msgspec.json.decode(record().read_bytes(), type=list[Row])
    except (OSError, msgspec.DecodeError):
        # The client imports this module, and the builder, which a plain fetch does not need.
        from gpuyard.conan.client import resolve_graph

        rows = resolve_graph(workspace, backend, roots, store).sources
        with suppress(OSError):  # a read-only store still serves what it has
            write_atomically(record(), msgspec.json.encode(rows))
    return with_own_rows(workspace, rows)


def with_own_rows(workspace: Workspace, rows: Sequence[Row]) -> list[Row]:
    """An [[sdk]] row of the same name gives a source another place. Its hash stays."""
    own_rows = {(own.name, own.version, own.component): own for own in workspace.config.sdk}
    moved = []
    for row in rows:
        if own := own_rows.get((row.name, row.version, row.component)):
            row = replace(row, path=own.path)
            if own.urls or own.registry:
                row = replace(row, urls=own.urls, registry=own.registry)
        moved.append(row)
    return moved
