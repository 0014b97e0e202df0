"""Run a command of the table, for both `gpuyard` and Invoke."""

import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import NoReturn

from gpuyard.cli.exports import without_exports
from gpuyard.cli.table import Command
from gpuyard.errors import GpuyardError
from gpuyard.flags import Arguments, Text
from gpuyard.noop import Shortcut


def run_command(command: Command, texts: Mapping[str, Text], shortcut: Shortcut) -> None:
    """Parse the flags' values, import the command and run it."""
    args = Arguments(command.flags, texts)
    name = command.name.replace("-", "_")
    if command.extra:
        from gpuyard.extras import require_extra  # slow to import

        require_extra(command.extra, f"`{command.name}`")
    # A shell's `env` must not reach another cell. `env` prints the undoing itself.
    with nullcontext() if name == "env" else without_exports():
        no_op = getattr(import_module(f"gpuyard.cli.{name}"), name)(args)
    from gpuyard.cli.terminal import TerminalReporter

    # The shortcut repeats only stdout, and would hide these on the next run.
    if no_op and not (TerminalReporter.has_warned or args.get("explain")):
        shortcut.save(no_op)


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
    except MemoryError:
        _fail("out of memory", "free memory, or raise the limit on it", 1)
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
