"""The `test` command."""

import sys
from pathlib import Path

from gpuyard.builder.cells import BuildOptions
from gpuyard.cli.terminal import TerminalReporter
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import ConfigError
from gpuyard.testing.bundling import make_bundle
from gpuyard.testing.local import junit_file, run_cells
from gpuyard.testing.planning import prepare
from gpuyard.testing.runner.results import conclude, gpu_is_required
from gpuyard.testing.runner.run import RunOptions, clear_junit, parse_timeout
from gpuyard.testing.slurm import check_slurm, run_on_slurm

HELP = {
    "package": "only the tests of this package or recipe; may be repeated",
    "slurm": "build here, and run the tests as a Slurm job",
}


def test(
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    require_gpu: bool = False,
    allow_skip: bool = False,
    sanitize: bool = False,
    timeout: str = "",
    junit: str = "",
    slurm: bool = False,
    no_cache: bool = False,
    offline: bool = False,
    json: bool = False,
    platform: str = "",
) -> None:
    """Build what is stale, and run every package's tests on this machine's GPUs."""

    workspace = open_workspace()
    cells = workspace.unsplit_cells(backend, archs, build_type, platform)
    seconds = parse_timeout(timeout)
    if slurm:
        check_slurm()
        if cells[1:]:
            raise ConfigError("a Slurm job tests one build type", "name it with --build-type")
    report = Path(junit).absolute() if junit else junit_file(workspace, cells)
    clear_junit(report)
    store = open_store(workspace, offline=offline)
    building = BuildOptions(package or (), cache=not no_cache)
    plans = [prepare(workspace, cell, store, building, sanitize=sanitize) for cell in cells]
    if slurm:
        packed = make_bundle(plans[0], workspace.root, store.home, None, with_libs=False)
        switches = {"--allow-skip": allow_skip, "--sanitize": sanitize, "--json": json}
        flags = [f"--junit={report}", f"--timeout={timeout}", *filter(switches.get, switches)]
        return _run_job(packed, flags, gpus=1 if cells[0].archs else 0)
    options = RunOptions(report, sanitize=sanitize, timeout=seconds)
    outcome = run_cells(workspace, plans, options, store.reporter)
    required = gpu_is_required(require_gpu)
    return conclude(outcome, report, as_json=json, require_gpu=required, allow_skip=allow_skip)


def _run_job(packed: Path, flags: list[str], *, gpus: int) -> None:

    done = run_on_slurm(packed, ["--require-gpu", *flags], gpus=gpus, reporter=TerminalReporter())
    sys.stderr.write(done.stderr)
    sys.stdout.write(done.stdout)
    if done.returncode:
        raise SystemExit(max(done.returncode, 1))  # the bundle has said why
