"""Run commands as a Slurm job or job array, through submitit."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuyard import process
from gpuyard.errors import RunError
from gpuyard.events import Reporter
from gpuyard.extras import require_extra

_MINUTES = 60
_SECONDS_BETWEEN_QUERIES = 5
_MISSES = 3  # a shared file system may show the result only some time after the job ends


@dataclass(frozen=True)
class Job:
    id: str
    log: Path
    result: subprocess.CompletedProcess[str] | None  # None: it was lost


def check_slurm() -> None:
    require_extra("slurm", "--slurm", RunError)
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise RunError("--slurm needs sbatch, srun and squeue on PATH", "run it on a login node")


def run_jobs(
    name: str,
    commands: Sequence[Sequence[str]],
    logs: Path,
    reporter: Reporter,
    *,
    gpus: int = 0,
    cpus: int = 0,
) -> list[Job]:
    """Wait for the jobs. sbatch's own SBATCH_* variables override what is asked for here."""
    os.environ["SUBMITIT_LOG_LEVEL"] = "NOCONFIG"  # or it would log to stdout
    import submitit  # an optional extra
    from submitit.core.utils import FailedJobError, UncompletedJobError

    # submitit takes a percent sign in its folder for the start of a placeholder.
    if "%" in str(logs):
        raise RunError(f'Slurm cannot write logs to {logs}, as it has a "%"', "move the checkout")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=0)
    executor.update_parameters(job_name=name, time=_MINUTES, stderr_to_stdout=True)
    if cpus:
        executor.update_parameters(cpus_per_task=cpus)
    if gpus and not any(
        key == "SBATCH_GRES" or key.startswith("SBATCH_GPUS") for key in os.environ
    ):
        executor.update_parameters(gres=f"gpu:{gpus}")  # --gpus-per-node needs select/cons_tres
    try:
        with executor.batch() if len(commands) > 1 else nullcontext():
            jobs = [
                executor.submit(subprocess.run, command, capture_output=True, errors="replace")
                for command in commands
            ]
    except FailedJobError as error:
        reason = str(error).strip().rpartition("\n")[2].removeprefix("sbatch: error: ")
        raise RunError(
            f"Slurm refused the job: {reason}",
            "choose with SBATCH_PARTITION, SBATCH_ACCOUNT, SBATCH_GRES and SBATCH_TIMELIMIT",
        ) from None
    whole = jobs[0].job_id.partition("_")[0]
    try:
        reporter.note(f"waiting for Slurm job {whole}")
        _wait(whole, [job.paths.result_pickle for job in jobs])
    except BaseException:
        for job in jobs:
            job.cancel(check=False)
        raise
    ended = []
    for job in jobs:
        result = None
        with suppress(UncompletedJobError):
            result = job.result() if job.paths.result_pickle.exists() else None
        ended.append(Job(job.job_id, job.paths.stdout, result))
    return ended


def _wait(job_id: str, results: Sequence[Path]) -> None:
    """Poll squeue: submitit asks sacct, and so would wait for ever where accounting is off."""
    misses = 0
    while misses < _MISSES:
        for _ in range(_SECONDS_BETWEEN_QUERIES):
            if all(map(Path.exists, results)):
                return
            time.sleep(1)
        queue = process.run(["squeue", "-h", "-j", job_id])
        gone = "Invalid job id" in queue.stderr or not (queue.returncode or queue.stdout.strip())
        misses = misses + 1 if gone else 0
