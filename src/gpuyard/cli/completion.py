"""Complete commands, flags and their values in a shell."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuyard.cli.table import COMMANDS, PROGRAM_FLAGS
from gpuyard.errors import ConfigError, GpuyardError, choices_hint
from gpuyard.flags import Flag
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


def candidates(words: Sequence[str]) -> list[str]:
    """List the completions of the last word. With none, the shell offers files."""
    *before, current = words or [""]
    command = COMMANDS.get(before[0]) if before else None
    flags = command.flags if command else PROGRAM_FLAGS
    positional = [flag for flag in flags if flag.kind == "positional"]
    named = {flag.spelling: flag for flag in flags if flag.kind not in ("positional", "rest")}
    awaited: Flag | None = None
    for word in before[1:] if command else before:
        if word == "--":
            return []
        if awaited:
            awaited = awaited if word == "=" else None  # bash splits --flag=value in three
        elif word in named:
            awaited = None if named[word].kind == "switch" else named[word]
        elif not word.startswith("-"):
            positional = positional[1:]
    options: Iterable[str] = [*named, "--help"]
    if awaited:
        options = _values(awaited.name)
    elif positional and not current.startswith("-"):
        options = _values(positional[0].name)
    elif not command and not current.startswith("-"):
        options = COMMANDS
    return sorted(option for option in set(options) if option.startswith(current))


def _values(argument: str) -> Iterable[str]:
    if fixed := _FIXED_VALUES.get(argument):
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
