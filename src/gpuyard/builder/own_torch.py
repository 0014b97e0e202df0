"""Build against a torch of the config where the active environment has none, as in CI."""

from pathlib import Path

from gpuyard.execution.context import CellContext
from gpuyard.model.packages import Package
from gpuyard.model.versions import parse_version
from gpuyard.model.wheels import parse_torch
from gpuyard.systems.python.system import PythonProject
from gpuyard.systems.table import system_of
from gpuyard.toolchain.interpreters import default_python
from gpuyard.toolchain.torch import cmake_uses_torch, uses_torch
from gpuyard.toolchain.torches import install_torch, with_torch


def provide_torch(context: CellContext) -> None:
    """Give the cell a Python with the newest torch in `[wheel]`, if it needs one."""
    workspace, backend, store = context.workspace, context.cell.backend, context.store
    versions = list(map(parse_torch, workspace.config.wheel.torch))
    # All packages count, not only those to be built, or each choice would start them clean.
    is_wanted = versions and any(map(_needs_torch, workspace.packages(backend)))
    if context.python or backend.is_cross or not is_wanted:
        return
    if not (python := default_python(workspace.catalog, store)).torch:
        site = install_torch(max(versions, key=parse_version), python, backend, store)
        context.python = Path(with_torch(python, site, context.folder / "torch").executable)


def _needs_torch(package: Package) -> bool:
    is_python = system_of(package) is PythonProject
    return (uses_torch if is_python else cmake_uses_torch)(package.source)
