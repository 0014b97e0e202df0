"""The `ci` command."""

from gpuyard.ci.pipelines import Pipeline
from gpuyard.cli.terminal import (
    TerminalReporter,
    short_path,
)
from gpuyard.cli.workspace import open_workspace
from gpuyard.errors import ConfigError

HELP = {
    "provider": "github or gitlab",
    "check": "write nothing, and fail if the committed pipeline is stale",
    "plan": "print the jobs of a matrix, `pull-request` or `full`; pipelines call this",
    "since": "with --plan: keep only what the changes since this Git commit can affect",
}


def ci(provider: str, check: bool = False, plan: str = "", since: str = "") -> None:
    """Write a CI pipeline from the cells, or check that it is current."""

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
        if warning := pipeline.warning():
            TerminalReporter().warn(warning)
