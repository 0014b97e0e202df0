"""Build a cell, fetch what only its tests need, and plan them."""

from collections.abc import Sequence
from pathlib import Path

from gpuyard.builder.cells import BuildOptions, build_cells
from gpuyard.builder.results import BuiltCell
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import prefix_name
from gpuyard.store.store import Store
from gpuyard.testing.planning import Planned, plan_tests
from gpuyard.testing.runner import sanitizer
from gpuyard.toolchain.needs import backend_requests, sanitizer_request


def prepare(
    workspace: Workspace, cell: Cell, store: Store, options: BuildOptions, *, sanitize: bool = False
) -> Planned:
    if sanitize:
        sanitizer.check_vendor(cell.backend.vendor)
    [built] = build_cells(workspace, [cell], store, options)
    names = options.packages
    checker = _sanitizer_prefix(workspace, cell.backend, store, fetch=sanitize)
    return plan_tests(built, names, _test_sdks(workspace, built, store, names), checker)


def _test_sdks(
    workspace: Workspace, built: BuiltCell, store: Store, names: Sequence[str]
) -> dict[str, Path]:
    packages = [p.package for p in built.packages if not names or p.package.name in names]
    if not (wanted := {lib.partition("/")[0] for p in packages for lib in p.test_libs}):
        return {}
    for_build = backend_requests(workspace, built.cell.backend)
    requests = {
        name: request
        for name, request in backend_requests(workspace, built.cell.backend, tests=True).items()
        if name in wanted or (name in for_build and request.sdk != for_build[name].sdk)
    }
    return dict(zip(requests, store.fetch(list(requests.values())), strict=True))


def _sanitizer_prefix(
    workspace: Workspace, backend: Backend, store: Store, *, fetch: bool
) -> Path | None:
    if not (request := sanitizer_request(workspace, backend)):
        return None
    return store.fetch([request])[0] if fetch else store.folders.prefixes / prefix_name(request)
