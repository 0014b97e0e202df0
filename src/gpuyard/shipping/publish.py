"""Upload Conan packages, so that others download what they would have compiled."""

from contextlib import closing
from dataclasses import dataclass

from gpuyard.builder.cells import build_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import BuiltCell
from gpuyard.cache.compiler_cache import CompilerCache
from gpuyard.conan.client import OWN_RECIPE, get_binaries
from gpuyard.conan.messages import BinaryPackage
from gpuyard.errors import ConfigError
from gpuyard.execution.context import CellContext
from gpuyard.execution.jobs import find_resources, job_limit
from gpuyard.execution.runner import Runner
from gpuyard.execution.scheduler import Step, run_steps
from gpuyard.model.cells import Cell
from gpuyard.model.conan import REMOTE_VARIABLE, remote_url
from gpuyard.model.workspace import Workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.files import write_files


@dataclass(frozen=True)
class Publication:
    remote: str
    binaries: dict[Cell, list[BinaryPackage]]


def publish_cells(request: BuildRequest) -> Publication:
    """Nothing is sent unless every cell builds and passes its audit."""
    workspace, cells, store = request.workspace, request.cells, request.store
    remote = remote_url(workspace.config.conan)
    if not remote:
        raise ConfigError(
            "there is no Conan remote to publish to",
            f'set remote = "https://..." in the [conan] table, or {REMOTE_VARIABLE}',
        )
    if store.offline:
        raise ConfigError("publishing needs the network", "unset GPUYARD_OFFLINE")
    own = [OWN_RECIPE] if (workspace.root / "conanfile.py").is_file() else []
    roots = {cell: [*own, *(r.name for r in workspace.recipes(cell.backend))] for cell in cells}
    if not any(roots.values()):
        raise ConfigError(
            "there is nothing to publish",
            "name a third_party recipe in `needs`, or add a conanfile.py beside gpuyard.toml",
        )
    binaries = {
        built.cell: _upload(workspace, built, store, roots[built.cell], request.cache)
        for built in build_cells(request)
        if roots[built.cell]
    }
    return Publication(remote, binaries)


def _upload(
    workspace: Workspace, built: BuiltCell, store: Store, roots: list[str], use_cache: bool
) -> list[BinaryPackage]:
    limit = job_limit(find_resources(), workspace.config.build, None)
    toolchain = built.toolchain
    binaries: list[BinaryPackage] = []
    with (
        closing(Runner(limit, store.reporter)) as runner,
        closing(CompilerCache(workspace, toolchain, built.folder, store, use_cache)) as cache,
    ):
        files = write_files(workspace, toolchain, store.home)
        context = CellContext(workspace, toolchain, files, store, cache, runner, use_cache)
        # As a step, so that an interrupt ends Conan and all that it started.
        step = Step[str]([], lambda: binaries.extend(get_binaries(context, roots, "upload")))
        for error in run_steps({"upload": step}, at_once=1, stop=runner.stop).errors.values():
            raise error
    return binaries
