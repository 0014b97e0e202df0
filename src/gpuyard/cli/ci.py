"""The `ci` command."""

from gpuyard.ci.pipelines import Pipeline
from gpuyard.cli.terminal import (
    TerminalReporter,
    short_path,
)
from gpuyard.cli.workspace import open_workspace
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments


def ci(args: Arguments) -> None:
    if args.plan and args.check:
        raise ConfigError("--plan and --check do different things", "give one of them")
    if args.since and not args.plan:
        raise ConfigError("--since narrows a plan", "add --plan MATRIX, or leave it out")
    pipeline = Pipeline(open_workspace(), args.provider)
    if args.plan:
        print(pipeline.plan(args.plan, args.since, TerminalReporter()), end="")
    elif args.check:
        pipeline.check()
        print(f"{short_path(pipeline.path)} is current")
    else:
        for path in pipeline.write():
            print(f"wrote {short_path(path)}")
        if warning := pipeline.warning():
            TerminalReporter().warn(warning)
