"""Choose the cells that BACKEND and the CELL flags name."""

from collections.abc import Callable

from gpuyard.flags import Arguments
from gpuyard.model.cells import Cell
from gpuyard.model.workspace import Workspace

ChooseCells = Callable[[Workspace, Arguments], list[Cell]]


def cell_flags(args: Arguments) -> dict[str, str]:
    """Return the CELL flags, as keyword arguments for the workspace."""
    return {name: args.get(name) for name in ("archs", "build_type", "platform", "variant")}


def every_cell(workspace: Workspace, args: Arguments) -> list[Cell]:
    """List all cells of the named backends."""
    return [
        cell
        for backend in workspace.named_backends(args.backend)
        for cell in workspace.cells(backend.name, **cell_flags(args), split=bool(args.get("split")))
    ]


def tested_cells(workspace: Workspace, args: Arguments) -> list[Cell]:
    """List the named backends' cells with all architectures in each, so that any GPU can run it."""
    return [
        cell
        for backend in workspace.named_backends(args.backend)
        for cell in workspace.unsplit_cells(backend.name, **cell_flags(args))
    ]


def one_cell(workspace: Workspace, args: Arguments) -> list[Cell]:
    """List the one cell of a command that cannot take more."""
    return [workspace.cell(args.backend, **cell_flags(args))]
