"""The Invoke tasks. `from gpuyard.tasks import namespace` is all that a tasks.py needs."""

import sys
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from invoke import Collection, Context, Task

from gpuyard.cli.dispatch import reporting_errors, run_command
from gpuyard.cli.table import COMMANDS, DEFINE, Command
from gpuyard.errors import ConfigError
from gpuyard.flags import Flag, Text, to_words
from gpuyard.noop import Shortcut

__all__ = ["namespace"]

# Invoke would take -D for its own --list-depth, and crash on KEY=VALUE.
_REFUSED_DEFINE = DEFINE._replace(help="refused, since this command builds nothing")


def _task(command: Command) -> Task[Callable[..., None]]:
    flags = [flag for flag in command.flags if flag.kind != "rest"]
    if not _takes_defines(command):
        flags.append(_REFUSED_DEFINE)
    context = Parameter("c", Parameter.POSITIONAL_OR_KEYWORD)
    signature = Signature([context, *map(_parameter, flags)])

    def run(c: Context, *args: Any, **kwargs: Any) -> None:
        with reporting_errors():
            _run(command, c, signature.bind(c, *args, **kwargs).arguments)

    run.__name__, run.__doc__ = command.name.replace("-", "_"), command.summary
    run.__signature__ = signature  # type: ignore[attr-defined]
    return Task(
        run,
        help={flag.key: flag.description for flag in flags},
        iterable=[flag.key for flag in flags if flag.kind == "repeated"],
        auto_shortflags=False,
    )


def _takes_defines(command: Command) -> bool:
    return any(flag.name == DEFINE.name for flag in command.flags)


def _parameter(flag: Flag) -> Parameter:
    is_required = flag.is_required(sys.argv)  # Invoke has no optional positional words
    default = None if flag.kind == "repeated" else flag.unset
    return Parameter(
        flag.key,
        Parameter.POSITIONAL_OR_KEYWORD,
        default=Parameter.empty if is_required else default,
    )


def _run(command: Command, c: Context, given: dict[str, Any]) -> None:
    see_help = f"see `invoke --help {command.name}`"
    if c.config.run.dry:  # it holds back only what goes through Invoke's `run`
        raise ConfigError(f"{command.name} cannot honour Invoke's --dry", see_help)
    if given.get(DEFINE.key) and not _takes_defines(command):
        raise ConfigError(f"{command.name} builds nothing, and so takes no -D", see_help)
    texts = {flag.key: _text(flag, given.get(flag.key)) for flag in command.flags}
    if any(text in ("--help", "-h") for text in texts.values()):  # Invoke took it for a value
        raise ConfigError("--help is in the place of an argument", see_help)
    shortcut = Shortcut([command.name, *to_words(command.flags, texts)])
    if output := shortcut.output():
        print(output, end="")
    else:
        # Invoke turns bytecode off, so the command's modules would be compiled on every run.
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
        run_command(command, texts, shortcut)


def _text(flag: Flag, given: Text) -> Text:
    if flag.kind == "rest":  # Invoke offers these words only joined, which loses their quoting
        return sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    return flag.unset if given is None else given


namespace = Collection(*map(_task, COMMANDS.values()))
