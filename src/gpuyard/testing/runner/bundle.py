"""Unpack a bundle and run it: its layout and its command line.

A bundle is a zip application. Its comment, the last bytes of the file, is the sha256 of all before.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import sys
import zipfile
from pathlib import Path
from typing import TypedDict

from gpuyard.errors import GpuyardError, RunError
from gpuyard.events import Reporter
from gpuyard.process import temporary_directory
from gpuyard.testing.runner import FLAGS
from gpuyard.testing.runner.plan import Plan, move_paths, select_suites
from gpuyard.testing.runner.results import conclude
from gpuyard.testing.runner.run import (
    PLATFORM,
    RunOptions,
    clear_junit,
    parse_filter,
    parse_jobs,
    parse_timeout,
    run_plan,
)

FORMAT = 1
MANIFEST = "manifest.json"
# These stand in a manifest's paths for the unpacked bundle, and for GPUYARD_HOME.
BUNDLE = "@BUNDLE@"
HOME = "@GPUYARD_HOME@"


class BundleManifest(TypedDict):
    format: int
    plan: Plan
    files: dict[str, str]  # each with its sha256
    links: dict[str, str]  # each with its relative target
    folders: list[str]  # working directories, which may hold no file


_AGAIN = "make it again with `gpuyard bundle`"


def unpack(bundle: Path, folder: Path) -> Plan:
    """Unpack, and check each file against the manifest."""
    with zipfile.ZipFile(bundle) as archive:
        manifest: BundleManifest = json.loads(archive.read(MANIFEST))
        if manifest["format"] != FORMAT:
            raise RunError(f"{bundle} has format {manifest['format']}, not {FORMAT}", _AGAIN)
        if (platform := manifest["plan"]["platform"]) != PLATFORM:
            raise RunError(
                f"{bundle} is for {platform}, and this machine is {PLATFORM}",
                f"make one with `gpuyard bundle --platform {PLATFORM}`",
            )
        for name, sha256 in manifest["files"].items():
            with archive.open(name) as source, _place(folder, name).open("w+b") as target:
                shutil.copyfileobj(source, target)
                target.seek(0)
                if hashlib.file_digest(target, "sha256").hexdigest() != sha256:
                    raise RunError(f"{bundle}: {name} differs from the manifest", _AGAIN)
                os.fchmod(target.fileno(), archive.getinfo(name).external_attr >> 16 & 0o755)
    for name in manifest["folders"]:
        _place(folder, name).mkdir(exist_ok=True)
    for name, destination in manifest["links"].items():
        _place(folder, name).symlink_to(destination)
    return move_paths(manifest["plan"], {BUNDLE: str(folder), HOME: str(_home())})


def _place(folder: Path, name: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder):
        raise RunError(f"{name} would lie outside the bundle's folder", _AGAIN)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _home() -> Path:
    """Find the store as `gpuyard_home` does, but without platformdirs."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("GPUYARD_HOME") or f"{cache}/gpuyard").expanduser().resolve()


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
    helps = FLAGS | {"verbose": "show every test and its output"}
    for switch in ("require_gpu", "allow_skip", "sanitize", "verbose"):
        add(f"--{switch.replace('_', '-')}", action="store_true", help=helps[switch])
    add("--timeout", default="", metavar="S", help=FLAGS["timeout"])
    add("--filter", default="", metavar="REGEX", help=FLAGS["filter"])
    add("--jobs", default="", metavar="N", help="how many tests run at once")
    add("--junit", type=Path, metavar="FILE", help=FLAGS["junit"])
    add("--json", action="store_true", help="print one JSON document")
    return parser.parse_args()


def _run(flags: argparse.Namespace) -> None:
    timeout, name_filter = parse_timeout(flags.timeout), parse_filter(flags.filter)
    jobs = parse_jobs(flags.jobs)
    if flags.junit:
        clear_junit(flags.junit)
    with temporary_directory("gpuyard-bundle-") as folder:
        plan = select_suites(unpack(Path(sys.argv[0]), folder), flags.package)
        options = RunOptions(
            flags.junit,
            flags.libs,
            flags.sanitize,
            timeout,
            name_filter,
            jobs,
            flags.verbose,
            runner_path=[str(folder)],
        )
        outcome = run_plan(plan, options, _StderrReporter())
    conclude(
        outcome,
        flags.junit,
        flags.filter,
        as_json=flags.json,
        require_gpu=flags.require_gpu,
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
        return _fail(str(error), "check the path, its permissions and the free space in TMPDIR", 1)
    return 0


def _fail(message: str, hint: str, exit_code: int) -> int:
    print(f"error: {message}\n  hint: {hint}", file=sys.stderr)
    return exit_code
