"""Run a bundle as a Slurm job."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuyard.errors import RunError
from gpuyard.events import Reporter
from gpuyard.slurm import run_jobs


def run_on_slurm(
    bundle: Path, arguments: Sequence[str], *, gpus: int, reporter: Reporter
) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, str(bundle), *arguments]
    [job] = run_jobs(bundle.stem, [command], bundle.parent / "logs" / "slurm", reporter, gpus=gpus)
    if job.result is None:
        raise RunError(
            f"Slurm job {job.id} ended without a result",
            f"see {job.log}; the node must see this checkout and {sys.executable}",
        )
    return job.result
