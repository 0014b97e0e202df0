"""Tasks that list cells and generate CI pipelines."""

from invoke import Context

from gpuyard.cli.command import command, open_workspace
from gpuyard.errors import ConfigError

_SINCE = "keep only what the changes since this Git commit can affect"


@command(help={"since": _SINCE, "pull_request": "the small matrix, in place of the full one"})
def matrix(c: Context, since: str = "", pull_request: bool = False, json: bool = False) -> None:
    """List the cells and their packages, without the network."""
    from gpuyard.ci.pipelines import choose_cells
    from gpuyard.cli.builds import cell_document, names
    from gpuyard.cli.terminal import TerminalReporter, show_json, show_table

    cells = choose_cells(
        open_workspace(), pull_request=pull_request, since=since, reporter=TerminalReporter()
    )
    if json:
        show_json({"cells": [cell_document(cell) | {"packages": cells[cell]} for cell in cells]})
        return
    show_table(
        ["backend", "build type", "architectures", "packages"],
        [
            [cell.backend.name, cell.build_type, " ".join(names(cell.archs)), " ".join(parts)]
            for cell, parts in cells.items()
        ],
    )


@command(
    help={
        "provider": "github or gitlab",
        "check": "write nothing, and fail if the committed pipeline is stale",
        "plan": "print the jobs of a matrix, `pull-request` or `full`; pipelines call this",
        "since": f"with --plan: {_SINCE}",
    }
)
def ci(c: Context, provider: str, check: bool = False, plan: str = "", since: str = "") -> None:
    """Write a CI pipeline from the cells, or check that it is current."""
    from gpuyard.ci.pipelines import Pipeline
    from gpuyard.cli.terminal import TerminalReporter, short_path

    if plan and check:
        raise ConfigError("--plan and --check do different things", "give one of them")
    if since and not plan:
        raise ConfigError("--since narrows a plan", "add --plan MATRIX, or leave it out")
    pipeline = Pipeline(open_workspace(), provider)
    if plan:
        print(pipeline.plan(plan, since, TerminalReporter()), end="")
    elif check:
        pipeline.check()
        print(f"{short_path(pipeline.path)} is current")
    else:
        for path in pipeline.write():
            print(f"wrote {short_path(path)}")
