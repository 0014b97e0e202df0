"""The `gpuyard` program: the Invoke tasks, with usage errors that have a hint and exit with 2."""

import re
import sys
from collections.abc import Collection
from importlib.metadata import version
from itertools import takewhile

from invoke import Exit, ParseError, ParserContext, Program

from gpuyard.cli.table import load, namespace, reporting_errors
from gpuyard.errors import ConfigError, choices_hint

# Invoke's other flags, such as --dry, govern its own `run`, which no task here uses.
_OWN_FLAGS = ("help", "version", "list", "complete", "print-completion-script")


class _Gpuyard(Program):
    def run(self, argv: list[str] | None = None, exit: bool = True) -> None:
        with reporting_errors():
            super().run(argv, exit)

    def _own_context(self) -> ParserContext:
        return ParserContext(args=[flag for flag in self.core_args() if flag.name in _OWN_FLAGS])

    def print_help(self) -> None:
        print("Usage: gpuyard TASK [FLAGS]\n\nIn place of a task:\n")
        self.print_columns(self._own_context().help_tuples())
        self.list_tasks()

    def print_version(self) -> None:
        print(f"gpuyard {version('gpuyard')}")

    def normalize_argv(self, argv: list[str] | None) -> None:
        """Keep Invoke from taking the --help in `build --help` for the backend."""
        super().normalize_argv(argv)
        match self.argv:
            case [name, task, *rest] if task in namespace and _asks_for_help(rest):
                self.argv = [name, "--help", task]
            case [name, "clean", *rest] if "--backend" not in rest:  # Invoke has no optional word
                words = (word if word.startswith("-") else f"--backend={word}" for word in rest)
                self.argv = [name, "clean", *words]
            case [name, "build", *rest]:  # Invoke would cut CMake's -DKEY=VALUE at the "="
                words = (part for word in rest for part in re.split(r"(?<=^-D)(?=[^=])", word))
                self.argv = [name, "build", *words]

    def parse_core_args(self) -> None:
        super().parse_core_args()
        for flag in _given(self.core[0], but=_OWN_FLAGS):
            raise _unknown_flag(None, flag)
        if shell := self.args["print-completion-script"].value:
            load("completion").print_script(shell)
            raise Exit
        if self.args.complete.value:
            # Invoke's own remainder has lost an empty last word.
            words = self.argv[self.argv.index("--") + 1 :] if "--" in self.argv else []
            load("completion").complete(words, self._own_context(), namespace.to_contexts())
            raise Exit

    def parse_tasks(self) -> None:
        words = self.core.unparsed
        try:
            super().parse_tasks()
        except ParseError as error:
            raise _explain(words, error) from None
        for flag in _given(self.core_via_tasks, but=["help"]):
            raise _unknown_flag(self.tasks[-1], flag)
        for task in self.tasks:
            _require_last_value(task, words)  # Invoke would drop a repeatable flag silently
        if self.core.remainder and [task.name for task in self.tasks][-1:] != ["run"]:
            raise ConfigError(f'no task takes "-- {self.core.remainder}"', 'leave out the "--"')


def _asks_for_help(words: list[str]) -> bool:
    return bool({"--help", "-h"} & set(takewhile(lambda word: word != "--", words)))


def _given(context: ParserContext, *, but: Collection[str]) -> list[str]:
    flags = context.args.values()
    return [f"--{flag.name}" for flag in flags if flag.got_value and flag.name not in but]


def _unknown_flag(task: ParserContext | None, flag: str) -> ConfigError:
    if task is None:
        return ConfigError(f"unknown flag {flag}", "a task's flags go after its name")
    return ConfigError(f"{task.name}: unknown flag {flag}", choices_hint(flag, task.flag_names()))


def _require_last_value(task: ParserContext, words: list[str]) -> None:
    if words[-1] in task.flags and task.flags[words[-1]].takes_value:
        raise ConfigError(f"{task.name}: {words[-1]} needs a value", _usage(task))


def _explain(words: list[str], error: ParseError) -> ConfigError:
    task = error.context
    if words[:1] == ["run"] and words[2:] and "--" not in sys.argv:
        return ConfigError("run: the command goes after --", "as in: gpuyard run cpu -- make -j8")
    if task is None or task.name is None:
        if words[0].startswith("-"):
            return _unknown_flag(None, words[0])
        return ConfigError(f'unknown task "{words[0]}"', choices_hint(words[0], namespace.tasks))
    written = [word.partition("=")[0] for word in words if word.startswith("-")]
    for flag in written:
        if flag not in task.flag_names():
            return _unknown_flag(task, flag)
        if flag in task.flags and written.count(flag) > 1 and task.flags[flag].kind is not list:
            return ConfigError(f"{task.name}: {flag} is given twice", _usage(task))
    if missing := [str(each.name).upper() for each in task.missing_positional_args]:
        return ConfigError(f"{task.name} needs {' and '.join(missing)}", _usage(task))
    _require_last_value(task, words)
    return ConfigError(f"{task.name}: {error}", f"put a list in quotes; {_usage(task)}")


def _usage(task: ParserContext) -> str:
    return f"see `gpuyard {task.name} --help`"


program = _Gpuyard(name="gpuyard", binary="gpuyard", namespace=namespace)
