"""The `gpuyard` program: find the command, and read its flags or print its help."""

from collections.abc import Sequence

from gpuyard.cli.dispatch import reporting_errors, run_command
from gpuyard.cli.table import COMMANDS, PROGRAM_FLAGS, Command
from gpuyard.errors import ConfigError, choices_hint
from gpuyard.flags import asks_for_help, format_help, read_words
from gpuyard.noop import Shortcut

_SHORT_FLAGS = {"-h": "--help", "-l": "--list", "-V": "--version"}


def run_program(words: Sequence[str], shortcut: Shortcut) -> None:
    """Run a command line, which is without the program's name."""
    first, *rest = words or ["--help"]
    first = _SHORT_FLAGS.get(first, first)
    with reporting_errors():
        if first == "--help":
            print(_help(_command(rest[0])) if rest else _overview(), end="", flush=True)
        elif first.startswith("-"):
            _run_own_flag([first, *rest])
        elif asks_for_help(rest):
            print(_help(_command(first)), end="", flush=True)
        else:
            command = _command(first)
            run_command(command, read_words(f"gpuyard {first}", command.flags, rest), shortcut)


def _command(name: str) -> Command:
    if name not in COMMANDS:
        raise ConfigError(f'unknown command "{name}"', choices_hint(name, sorted(COMMANDS)))
    return COMMANDS[name]


def _run_own_flag(words: list[str]) -> None:
    if words[:2] == ["--complete", "--"]:
        from gpuyard.cli.completion import candidates

        print("".join(f"{word}\n" for word in candidates(words[2:])), end="")
        return
    if (name := words[0].partition("=")[0]) not in [flag.spelling for flag in PROGRAM_FLAGS]:
        raise ConfigError(f"unknown flag {name}", "a command's flags go after its name")
    given = read_words("gpuyard", PROGRAM_FLAGS, words)
    if given["version"]:
        from importlib.metadata import version

        print(f"gpuyard {version('gpuyard')}")
    elif given["list"] or given["complete"]:
        print(_command_list(), end="", flush=True)
    else:
        from gpuyard.cli.completion import print_script

        print_script(str(given["print_completion_script"]))


def _help(command: Command) -> str:
    return format_help(f"gpuyard {command.name}", command.flags, command.summary, command.example)


def _overview() -> str:
    summary = f"{_command_list()}\n`gpuyard COMMAND --help` explains a command. In place of one:"
    _, _, text = format_help("gpuyard", PROGRAM_FLAGS, summary).partition("\n")
    return f"usage: gpuyard COMMAND [FLAGS]\n{text}"


def _command_list() -> str:
    width = max(map(len, COMMANDS))
    rows = [f"  {name:{width}}  {COMMANDS[name].summary}\n" for name in sorted(COMMANDS)]
    return f"commands:\n{''.join(rows)}"
