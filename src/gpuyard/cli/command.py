"""What all tasks share: flags, the workspace and store, and the one place that reports errors."""

import functools
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from invoke import Context, Task

from gpuyard.errors import ConfigError, GpuyardError

if TYPE_CHECKING:
    from gpuyard.model.archs import Arch
    from gpuyard.model.workspace import Workspace
    from gpuyard.store.store import Store

_SHARED_HELP = {
    "backend": "for example cuda-13.2",
    "archs": "architectures, in place of the config's",
    "build_type": "Release, Debug or RelWithDebInfo",
    "package": "only this package and what it needs; may be repeated",
    "no_cache": "build without the compiler caches",
    "offline": "never use the network",
    "json": "print one JSON document",
}


def command(
    *, help: dict[str, str] | None = None, **options: Any
) -> Callable[[Callable[..., None]], Task[Callable[..., None]]]:
    """Like `invoke.task`, with long flags only, shared help, and errors without tracebacks."""

    def decorate(body: Callable[..., None]) -> Task[Callable[..., None]]:
        @functools.wraps(body)
        def guarded(c: Context, *args: Any, **kwargs: Any) -> None:
            task = body.__name__.replace("_", "-")
            if c.config.run.dry:  # it holds back only what goes through Invoke's `run`
                _fail(f"{task} cannot honour Invoke's --dry", f"see `invoke --help {task}`", 2)
            if {"--help", "-h"} & set(map(str, kwargs.values())):  # Invoke took it for a value
                _fail("--help is in the place of an argument", f"run `invoke --help {task}`", 2)
            _run(functools.partial(body, c, *args, **kwargs))

        arguments = body.__code__.co_varnames[: body.__code__.co_argcount]
        shared = {name: text for name, text in _SHARED_HELP.items() if name in arguments}
        return Task(guarded, help=shared | (help or {}), auto_shortflags=False, **options)

    return decorate


class _Signalled(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwind just as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, frame: object) -> None:
    raise _Signalled(number)


def _run(body: Callable[[], None]) -> None:
    # Invoke turns bytecode off, so that all that a task imports would be compiled on every run.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        body()
    except GpuyardError as error:
        _fail(error.message, error.hint, error.exit_code)
    except KeyboardInterrupt as stop:
        number = stop.number if isinstance(stop, _Signalled) else signal.SIGINT
        _fail("interrupted", "run it again to go on from here", 128 + number)
    except BrokenPipeError:
        end_as_on_sigpipe()
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}", "check the path, its rights and free space", 1)


def end_as_on_sigpipe() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.raise_signal(signal.SIGPIPE)


def _fail(message: str, hint: str, exit_code: int) -> None:
    print(f"error: {message}" + (f"\n  hint: {hint}" if hint else ""), file=sys.stderr)
    raise SystemExit(exit_code)


def _native_archs(vendor: str) -> Sequence["Arch"]:
    from gpuyard.testing.runner.devices import find_devices

    if devices := find_devices(vendor):
        return [device.arch for device in devices]
    raise ConfigError(
        f'"native" needs a GPU, and no {vendor} device is visible', "name the architectures"
    )


def open_workspace(*, required: bool = True) -> "Workspace":
    from gpuyard.model.workspace import load_workspace

    return load_workspace(find_native=_native_archs, required=required)


def open_store(workspace: "Workspace", *, offline: bool = False) -> "Store":
    from gpuyard.cli.terminal import TerminalReporter
    from gpuyard.model.workspace import gpuyard_home
    from gpuyard.store.store import Store

    return Store(
        gpuyard_home(),
        mirrors=workspace.config.mirrors,
        offline=offline,
        reporter=TerminalReporter(),
    )
