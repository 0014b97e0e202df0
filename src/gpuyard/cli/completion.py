"""Shell completion. Invoke's own knows no values, and offers tasks where a file belongs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from invoke.parser.argument import Argument
from invoke.parser.context import ParserContext

from gpuyard.errors import ConfigError, GpuyardError, choices_hint
from gpuyard.model.cells import BUILD_TYPES
from gpuyard.model.checks import catalog_backends
from gpuyard.model.workspace import load_workspace

SHELLS = ("bash", "fish", "zsh")
_FIXED_VALUES = {
    "build-type": BUILD_TYPES,
    "print-completion-script": SHELLS,
    "provider": ("github", "gitlab"),
}


def print_script(shell: str) -> None:
    if shell not in SHELLS:
        raise ConfigError(f'no completion for "{shell}"', choices_hint(shell, SHELLS))
    print((Path(__file__).with_name("templates") / f"completion.{shell}").read_text(), end="")


def complete(words: Sequence[str], core: ParserContext, tasks: Sequence[ParserContext]) -> None:
    for word in candidates(words, core, tasks):
        print(word)


def candidates(
    words: Sequence[str], core: ParserContext, tasks: Sequence[ParserContext]
) -> list[str]:
    """List the completions of the last word. With none, the shell offers files."""
    *before, current = words or [""]
    named = {task.name: task for task in tasks if task.name}
    context = core
    positional: list[Argument] = []
    awaited: Argument | None = None
    for word in before:
        if awaited:
            awaited = awaited if word == "=" else None  # bash splits --flag=value in three
        elif word in context.flags:
            awaited = context.flags[word] if context.flags[word].takes_value else None
        elif positional and not word.startswith("-"):
            positional.pop(0)
        elif word in named:
            context, positional = named[word], list(named[word].positional_args)
    options: Iterable[str]
    if awaited:
        options = _values(awaited.name or "")
    elif positional and not current.startswith("-"):
        options = _values(positional[0].name or "")
    elif context is core and not current.startswith("-"):
        options = named
    else:
        options = context.flag_names()
    return sorted(option for option in set(options) if option.startswith(current))


def _values(argument: str) -> Iterable[str]:
    if fixed := _FIXED_VALUES.get(argument.replace("_", "-")):
        return fixed
    try:
        workspace = load_workspace(required=False)
    except (GpuyardError, OSError):
        return ()
    backends = list(workspace.config.backend) or catalog_backends(workspace.catalog)
    sdks = workspace.catalog.names()
    return {
        "backend": backends,
        "link": backends,
        "package": list(workspace.config.package),
        "only": [*backends, *sdks],
        "name": sdks,
    }.get(argument, [])
