"""Run a bundle as a Slurm job, through submitit."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from gpuyard import process
from gpuyard.errors import RunError
from gpuyard.events import Reporter

_MINUTES = 60
_SECONDS_BETWEEN_QUERIES = 10
_MISSES = 3  # a shared file system may show the result only some time after the job ends


def check_slurm() -> None:
    if not find_spec("submitit"):
        raise RunError("--slurm needs submitit", f"{sys.executable} -m pip install submitit")
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise RunError("--slurm needs sbatch, srun and squeue on PATH", "run it on a login node")


def run_on_slurm(
    bundle: Path, arguments: Sequence[str], *, gpus: int, reporter: Reporter
) -> subprocess.CompletedProcess[str]:
    """Wait for the job. sbatch's own SBATCH_* variables override what is asked for here."""
    os.environ["SUBMITIT_LOG_LEVEL"] = "NOCONFIG"  # or it would log to stdout
    import submitit  # an optional extra
    from submitit.core.utils import FailedJobError, UncompletedJobError

    logs = bundle.parent / "logs" / "slurm"
    command = [sys.executable, str(bundle), *arguments]
    # submitit takes a percent sign in its folder for the start of a placeholder.
    if "%" in str(logs):
        raise RunError(f'Slurm cannot write logs to {logs}, as it has a "%"', "move the checkout")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=0)
    executor.update_parameters(job_name=bundle.stem, time=_MINUTES, stderr_to_stdout=True)
    if gpus and not any(
        name == "SBATCH_GRES" or name.startswith("SBATCH_GPUS") for name in os.environ
    ):
        executor.update_parameters(gres=f"gpu:{gpus}")  # --gpus-per-node needs select/cons_tres
    try:
        job = executor.submit(subprocess.run, command, capture_output=True, errors="replace")
    except FailedJobError as error:
        reason = str(error).strip().rpartition("\n")[2].removeprefix("sbatch: error: ")
        raise RunError(
            f"Slurm refused the job: {reason}",
            "choose with SBATCH_PARTITION, SBATCH_ACCOUNT, SBATCH_GRES and SBATCH_TIMELIMIT",
        ) from None
    try:
        reporter.note(f"waiting for Slurm job {job.job_id}")
        finished = _wait(job.job_id, job.paths.result_pickle)
    except BaseException:
        job.cancel(check=False)
        raise
    if finished:
        with suppress(UncompletedJobError):
            return job.result()
    raise RunError(
        f"Slurm job {job.job_id} ended without a result",
        f"see {job.paths.stdout}; the node must see this checkout and {sys.executable}",
    )


def _wait(job_id: str, result: Path) -> bool:
    """Poll squeue: submitit asks sacct, and so would wait for ever where accounting is off."""
    misses = 0
    while misses < _MISSES:
        for _ in range(_SECONDS_BETWEEN_QUERIES):
            if result.exists():
                return True
            time.sleep(1)
        queue = process.run(["squeue", "-h", "-j", job_id])
        gone = "Invalid job id" in queue.stderr or not (queue.returncode or queue.stdout.strip())
        misses = misses + 1 if gone else 0
    return result.exists()
