"""The tasks as a program of their own, with its version and shell completion."""

from collections.abc import Collection
from typing import NoReturn

from invoke import Exit, ParseError, ParserContext, Program

from gpuyard.cli.command import end_as_on_sigpipe
from gpuyard.cli.table import namespace
from gpuyard.errors import ConfigError, choices_hint

# Invoke's other flags, such as --dry, govern its own `run`, which no task here uses.
_OWN_FLAGS = ("help", "version", "list", "complete", "print-completion-script")


class _Gpuyard(Program):
    def run(self, argv: list[str] | None = None, exit: bool = True) -> None:
        try:
            super().run(argv, exit)
        except BrokenPipeError:  # as in `gpuyard --help | head`
            end_as_on_sigpipe()

    def _own_context(self) -> ParserContext:
        return ParserContext(args=[flag for flag in self.core_args() if flag.name in _OWN_FLAGS])

    def print_help(self) -> None:
        print("Usage: gpuyard TASK [FLAGS]\n\nIn place of a task:\n")
        self.print_columns(self._own_context().help_tuples())
        self.list_tasks()

    def print_version(self) -> None:
        from importlib.metadata import version

        print(f"gpuyard {version('gpuyard')}")

    def normalize_argv(self, argv: list[str] | None) -> None:
        """Invoke would take the --help in `build --help` for the backend."""
        super().normalize_argv(argv)
        match self.argv:
            case [name, task, *rest] if task in namespace and {"--help", "-h"} & set(rest):
                self.argv = [name, "--help", task]

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            _refuse(_explain(self.core.unparsed, error))
        for flag in _given(self.core_via_tasks, but=["help"]):
            task = self.tasks[-1]
            hint = choices_hint(flag, task.flag_names())
            _refuse(ConfigError(f"{task.name}: unknown flag {flag}", hint))
        # Invoke drops a repeatable flag that ends the line without its value.
        for task in self.tasks:
            last = self.core.unparsed[-1]
            if last in task.flags and task.flags[last].kind is list:
                _refuse(ConfigError(f"{task.name}: {last} needs a value", _usage(task.name)))
        if self.core.remainder:
            _refuse(ConfigError(f'no task takes "-- {self.core.remainder}"', 'leave out the "--"'))

    def parse_core_args(self) -> None:
        super().parse_core_args()
        for flag in _given(self.core[0], but=_OWN_FLAGS):
            _refuse(_misplaced(flag))
        if shell := self.args["print-completion-script"].value:
            _print_script(shell)
            raise Exit
        if self.args.complete.value:
            from gpuyard.cli.completion import candidates

            # Invoke's own remainder has lost an empty last word.
            words = self.argv[self.argv.index("--") + 1 :] if "--" in self.argv else []
            for word in candidates(words, self._own_context(), namespace.to_contexts()):
                print(word)
            raise Exit


def _given(context: ParserContext, *, but: Collection[str]) -> list[str]:
    flags = context.args.values()
    return [f"--{flag.name}" for flag in flags if flag.got_value and flag.name not in but]


def _misplaced(flag: str) -> ConfigError:
    return ConfigError(f"unknown flag {flag}", "a task's flags go after its name")


def _explain(words: list[str], error: ParseError) -> ConfigError:
    """Invoke's own message has no hint, and its exit code is that of a failed test or audit."""
    task = error.context
    if task is None or task.name is None:
        if words[0].startswith("-"):
            return _misplaced(words[0])
        return ConfigError(f'unknown task "{words[0]}"', choices_hint(words[0], namespace.tasks))
    flags = task.flag_names()
    written = [word.partition("=")[0] for word in words if word.startswith("-")]
    usage = _usage(task.name)
    for flag in written:
        if flag not in flags:
            return ConfigError(f"{task.name}: unknown flag {flag}", choices_hint(flag, flags))
        if flag in task.flags and written.count(flag) > 1 and task.flags[flag].kind is not list:
            return ConfigError(f"{task.name}: {flag} is given twice", usage)
    if missing := [str(each.name).upper() for each in task.missing_positional_args]:
        return ConfigError(f"{task.name} needs {' and '.join(missing)}", usage)
    if words[-1] in task.flags and task.flags[words[-1]].takes_value:
        return ConfigError(f"{task.name}: {words[-1]} needs a value", usage)
    return ConfigError(f"{task.name}: {error}", f"put a list in quotes; {usage}")


def _usage(task: str | None) -> str:
    return f"see `gpuyard {task} --help`"


def _refuse(error: ConfigError) -> NoReturn:
    raise Exit(f"error: {error.message}\n  hint: {error.hint}", error.exit_code)


def _print_script(shell: str) -> None:
    from gpuyard.cli.completion import SHELLS, completion_script

    if shell not in SHELLS:
        _refuse(ConfigError(f'no completion for "{shell}"', choices_hint(shell, SHELLS)))
    print(completion_script(shell), end="")


program = _Gpuyard(name="gpuyard", binary="gpuyard", namespace=namespace)
