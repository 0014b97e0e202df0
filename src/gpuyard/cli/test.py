"""The `test` command."""

import sys
from pathlib import Path

from gpuyard.builder.request import BuildRequest
from gpuyard.cli.terminal import TerminalReporter
from gpuyard.cli.workspace import open_store, open_workspace
from gpuyard.errors import ConfigError
from gpuyard.slurm import check_slurm
from gpuyard.testing.bundling import make_bundle
from gpuyard.testing.local import junit_file, run_cells
from gpuyard.testing.planning import prepare
from gpuyard.testing.runner.results import conclude
from gpuyard.testing.runner.run import (
    RunOptions,
    clear_junit,
    parse_filter,
    parse_jobs,
    parse_timeout,
)
from gpuyard.testing.slurm import run_on_slurm

HELP = {
    "backend": "for example cuda-13.2; several with commas, or `all` for the default ones",
    "verbose": "show every test and its output",
    "jobs": "how many tests run at once; by default, one for each GPU",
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
    filter: str = "",
    verbose: bool = False,
    jobs: str = "",
    no_runtime: bool = False,
) -> None:
    """Build what is stale, and run every package's tests on this machine's GPUs."""

    workspace = open_workspace(runtime=not no_runtime)
    cells = [
        cell
        for chosen in workspace.named_backends(backend)
        for cell in workspace.unsplit_cells(chosen.name, archs, build_type, platform)
    ]
    report = Path(junit).absolute() if junit else junit_file(workspace, cells)
    options = RunOptions(
        report,
        (),
        sanitize,
        parse_timeout(timeout),
        parse_filter(filter),
        parse_jobs(jobs),
        verbose,
    )
    if slurm:
        check_slurm()
        if cells[1:]:
            raise ConfigError(
                "a Slurm job tests one cell", "name one backend, and its --build-type or --platform"
            )
    clear_junit(report)
    store = open_store(workspace, offline=offline)
    request = BuildRequest(workspace, store, cells, package or (), cache=not no_cache)
    with prepare(request, sanitize=sanitize, elsewhere=slurm) as plans:
        if not slurm:
            outcome = run_cells(workspace, plans, options, store.reporter)
            return conclude(
                outcome,
                report,
                filter,
                as_json=json,
                require_gpu=require_gpu,
                allow_skip=allow_skip,
            )
        packed = make_bundle(plans[0], workspace, store, None, with_libs=False)
    values = {"junit": report, "timeout": timeout, "filter": filter, "jobs": jobs}
    switches = {"allow-skip": allow_skip, "sanitize": sanitize, "verbose": verbose, "json": json}
    flags = [f"--{name}={value}" for name, value in values.items()]
    flags += [f"--{name}" for name, is_on in switches.items() if is_on]
    return _run_job(packed, flags, gpus=1 if cells[0].archs else 0)


def _run_job(packed: Path, flags: list[str], *, gpus: int) -> None:

    done = run_on_slurm(packed, ["--require-gpu", *flags], gpus=gpus, reporter=TerminalReporter())
    sys.stderr.write(done.stderr)
    sys.stdout.write(done.stdout)
    if done.returncode:
        raise SystemExit(max(done.returncode, 1))  # the bundle has said why
