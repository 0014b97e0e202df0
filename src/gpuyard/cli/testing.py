"""Running tests here, on a cluster, or on another machine."""

from typing import TYPE_CHECKING

from invoke import Context

from gpuyard.cli.command import command, open_store, open_workspace
from gpuyard.errors import ConfigError
from gpuyard.testing.runner.run_flags import FLAGS

if TYPE_CHECKING:
    from pathlib import Path

_PACKAGE_HELP = {"package": "only the tests of this package or recipe; may be repeated"}


@command(
    help=FLAGS | _PACKAGE_HELP | {"slurm": "build here, and run the tests as a Slurm job"},
    iterable=["package"],
)
def test(
    c: Context,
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
) -> None:
    """Build what is stale, and run every package's tests on this machine's GPUs."""
    from pathlib import Path

    from gpuyard.builder.cells import BuildOptions
    from gpuyard.testing.bundles.making import make_bundle
    from gpuyard.testing.local import junit_file, run_cells
    from gpuyard.testing.preparing import prepare
    from gpuyard.testing.runner.outcome import conclude, gpu_is_required
    from gpuyard.testing.runner.session import Options, clear_junit, parse_timeout
    from gpuyard.testing.slurm import check_slurm

    workspace = open_workspace()
    cells = workspace.unsplit_cells(backend, archs, build_type)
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
    options = Options(report, sanitize=sanitize, timeout=seconds)
    outcome = run_cells(workspace, plans, options, store.reporter)
    required = gpu_is_required(require_gpu)
    return conclude(outcome, report, as_json=json, require_gpu=required, allow_skip=allow_skip)


def _run_job(packed: "Path", flags: list[str], *, gpus: int) -> None:
    import sys

    from gpuyard.cli.terminal import TerminalReporter
    from gpuyard.testing.slurm import run_on_slurm

    done = run_on_slurm(packed, ["--require-gpu", *flags], gpus=gpus, reporter=TerminalReporter())
    sys.stderr.write(done.stderr)
    sys.stdout.write(done.stdout)
    if done.returncode:
        raise SystemExit(max(done.returncode, 1))  # the bundle has said why


@command(
    help=_PACKAGE_HELP
    | {"output": "where to write it", "with_libs": "pack the vendor's libraries too"},
    iterable=["package"],
)
def bundle(
    c: Context,
    backend: str,
    archs: str = "",
    package: list[str] | None = None,
    build_type: str = "",
    output: str = "",
    with_libs: bool = False,
    no_cache: bool = False,
    offline: bool = False,
    json: bool = False,
) -> None:
    """Pack binaries and tests into one file that runs on a GPU machine with Python alone."""
    from pathlib import Path

    from gpuyard.builder.cells import BuildOptions
    from gpuyard.cli.terminal import format_size, short_path, show_json
    from gpuyard.testing.bundles.making import make_bundle
    from gpuyard.testing.preparing import prepare

    workspace = open_workspace()
    cell = workspace.cell(backend, archs, build_type)
    store = open_store(workspace, offline=offline)
    planned = prepare(workspace, cell, store, BuildOptions(package or (), cache=not no_cache))
    target = Path(output) if output else None
    path = make_bundle(planned, workspace.root, store.home, target, with_libs=with_libs)
    if json:
        show_json({"path": path, "size": path.stat().st_size})
    else:
        print(f"{short_path(path)} ({format_size(path.stat().st_size)})")
