"""Have Slurm run every shard of a build."""

import sys
from collections.abc import Sequence

from gpuyard.builder.request import BuildRequest
from gpuyard.cache.tools import require_ccache
from gpuyard.conan.sources import source_rows
from gpuyard.slurm import check_slurm, run_jobs
from gpuyard.toolchain.prepare import prepare_toolchains

_DEFAULT_SHARDS = 4


def run_shards_on_slurm(request: BuildRequest, arguments: Sequence[str]) -> None:
    """`arguments` are those of `build`. What a lost shard leaves, the build afterwards compiles."""
    workspace, cells, store = request.workspace, request.cells, request.store
    check_slurm()
    # The nodes may have no network.
    prepare_toolchains(workspace, cells, store)
    require_ccache(workspace, store)
    for backend in dict.fromkeys(cell.backend for cell in cells):
        store.archives(source_rows(workspace, backend, store))
    total = workspace.config.build.shards or _DEFAULT_SHARDS
    build = [sys.executable, "-P", "-m", "gpuyard", "build", *arguments]
    commands = [[*build, f"--shard={number}/{total}"] for number in range(1, total + 1)]
    logs = workspace.root / "build" / "slurm"
    jobs = run_jobs("gpuyard-build", commands, logs, store.reporter, cpus=request.jobs or 0)
    for number, job in enumerate(jobs, 1):
        if job.result is None or job.result.returncode:
            lines = job.result.stderr.strip().splitlines() if job.result else []
            errors = [line for line in lines if line.startswith("error")] or [f"see {job.log}"]
            store.reporter.warn(f"shard {number}/{total} was lost ({errors[0]}): it is built here")
