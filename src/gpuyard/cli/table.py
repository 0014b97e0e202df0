"""The table of commands, and the lazy boundary: a command's file is imported only to run it.

Command `a-b` is the function `a_b` in `cli/a_b.py`. Its parameters are its flags (a `list` may be
repeated), its docstring is its help, and the file's `HELP` describes the flags. Invoke wants all
of that for every task before it runs one, so it is read from the source: keep `HELP` and the
defaults literal.
"""

import ast
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, NoReturn

from invoke import Collection, Context, Task

from gpuyard.cli.exports import without_exports
from gpuyard.errors import ConfigError, GpuyardError
from gpuyard.noop import Shortcut
from gpuyard.testing.runner import FLAGS

COMMANDS = (
    "audit",
    "build",
    "bundle",
    "check-includes",
    "ci",
    "clean",
    "dist",
    "doctor",
    "env",
    "fetch-sdks",
    "gc",
    "init",
    "lock",
    "matrix",
    "mirror",
    "presets",
    "publish",
    "report",
    "run",
    "sbom",
    "schema",
    "sdk-info",
    "test",
    "verify-sdks",
    "wheel",
)

_SHARED_HELP = FLAGS | {
    "backend": "for example cuda-13.2",
    "archs": "architectures, in place of the config's",
    "platform": "linux-x86_64 or linux-aarch64, in place of the config's platforms",
    "build_type": "Release, Debug or RelWithDebInfo",
    "package": "only this package and what it needs; may be repeated",
    "no_cache": "build without the compiler caches",
    "no_runtime": "fetch headers and link stubs in place of the math libraries",
    "offline": "never use the network",
    "json": "print one JSON document",
}


def load(module: str) -> Any:
    """Import a file of `cli/`."""
    # Invoke turns bytecode off, so that everything imported here would be compiled on every run.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    return import_module(f"gpuyard.cli.{module}")


def _task(command: str) -> Task[Callable[..., None]]:
    name = command.replace("-", "_")

    def run(c: Context, *args: Any, **kwargs: Any) -> None:
        with reporting_errors():
            usage = f"see `invoke --help {command}`"
            if c.config.run.dry:  # it holds back only what goes through Invoke's `run`
                raise ConfigError(f"{command} cannot honour Invoke's --dry", usage)
            if {"--help", "-h"} & set(map(str, kwargs.values())):  # Invoke took it for a value
                raise ConfigError("--help is in the place of an argument", usage)
            shortcut = Shortcut(command, {"positional": args, **kwargs})
            if output := shortcut.output():
                print(output, end="")
            else:
                # A shell's `env` must not reach another cell. `env` prints the undoing itself.
                with nullcontext() if command == "env" else without_exports():
                    no_op = getattr(load(name), name)(*args, **kwargs)
                shortcut.save(no_op)

    function, own_help = _read_definition(name)
    flags = function.args.args
    defaults = [ast.literal_eval(node) for node in function.args.defaults]
    defaults[:0] = [Parameter.empty] * (1 + len(flags) - len(defaults))
    parameters = [
        Parameter(flag, Parameter.POSITIONAL_OR_KEYWORD, default=default)
        for flag, default in zip(["c", *(flag.arg for flag in flags)], defaults, strict=True)
    ]
    run.__name__, run.__doc__ = name, ast.get_docstring(function)
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return Task(
        run,
        help={f.arg: _SHARED_HELP[f.arg] for f in flags if f.arg in _SHARED_HELP} | own_help,
        iterable=[f.arg for f in flags if "list[" in ast.unparse(f.annotation or f)],
        auto_shortflags=False,
    )


def _read_definition(name: str) -> tuple[ast.FunctionDef, dict[str, str]]:
    """Parse a command's file up to the end of its function's docstring."""
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    end = source.index('"""\n', source.index(f"\ndef {name}(")) + len('"""')
    own_help: dict[str, str] = {}
    *statements, function = ast.parse(source[:end]).body
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("HELP")], value):
                own_help = ast.literal_eval(value)
    assert isinstance(function, ast.FunctionDef)
    return function, own_help


class _Signalled(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwind just as Ctrl-C does."""


def _interrupt(number: int, frame: object) -> None:
    raise _Signalled(number)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn every expected failure into a message and an exit code."""
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        yield
    except GpuyardError as error:
        _fail(error.message, error.hint, error.exit_code)
    except KeyboardInterrupt as stop:
        number = stop.args[0] if isinstance(stop, _Signalled) else signal.SIGINT
        _fail("interrupted", "run it again to go on from here", 128 + number)
    except BrokenPipeError:  # as in `gpuyard --help | head`
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        hint = "check the path, its permissions and free disk space"
        _fail(f"{place}{error.strerror or error}", hint, 1)


def _fail(message: str, hint: str, exit_code: int) -> NoReturn:
    print(f"error: {message}" + (f"\n  hint: {hint}" if hint else ""), file=sys.stderr)
    raise SystemExit(exit_code)


namespace = Collection(*map(_task, COMMANDS))
