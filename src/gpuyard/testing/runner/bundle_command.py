"""The command line of a bundle. Standard library only."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from gpuyard.errors import GpuyardError
from gpuyard.events import Reporter
from gpuyard.testing.runner.outcome import conclude, gpu_is_required
from gpuyard.testing.runner.plan import narrowed
from gpuyard.testing.runner.run_flags import FLAGS
from gpuyard.testing.runner.session import Options, clear_junit, parse_timeout, run_plan
from gpuyard.testing.runner.unpacking import unpack


class _StderrReporter(Reporter):
    def note(self, text: str) -> None:
        sys.stderr.write(text + "\n")

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run this bundle's tests.", allow_abbrev=False)
    add = parser.add_argument
    libs = "a folder with vendor libraries anywhere below it; may be repeated"
    add("--libs", action="append", default=[], type=Path, metavar="DIR", help=libs)
    add("--package", action="append", default=[], help="only this package; may be repeated")
    for switch in ("require_gpu", "allow_skip", "sanitize"):
        add(f"--{switch.replace('_', '-')}", action="store_true", help=FLAGS[switch])
    add("--timeout", default="", metavar="S", help=FLAGS["timeout"])
    add("--junit", type=Path, metavar="FILE", help=FLAGS["junit"])
    add("--json", action="store_true", help="print one JSON document")
    return parser.parse_args()


def _run(flags: argparse.Namespace) -> None:
    timeout = parse_timeout(flags.timeout)
    if flags.junit:
        clear_junit(flags.junit)
    with tempfile.TemporaryDirectory(prefix="gpuyard-bundle-", ignore_cleanup_errors=True) as temp:
        folder = Path(temp).resolve()
        plan = narrowed(unpack(Path(sys.argv[0]), folder), flags.package)
        options = Options(
            flags.junit, flags.libs, flags.sanitize, timeout, runner_path=[str(folder)]
        )
        outcome = run_plan(plan, options, _StderrReporter())
    conclude(
        outcome,
        flags.junit,
        as_json=flags.json,
        require_gpu=gpu_is_required(flags.require_gpu),
        allow_skip=flags.allow_skip,
    )


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def main() -> int:
    flags = _parse()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        _run(flags)
    except GpuyardError as error:
        return _fail(error.message, error.hint, error.exit_code)
    except KeyboardInterrupt as stop:
        return _fail("interrupted", "run it again", 128 + stop.args[0])
    except OSError as error:
        return _fail(str(error), "check the path, its rights, and the free space in TMPDIR", 1)
    return 0


def _fail(message: str, hint: str, exit_code: int) -> int:
    print(f"error: {message}\n  hint: {hint}", file=sys.stderr)
    return exit_code
