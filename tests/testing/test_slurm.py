import json
import os

import pytest
from support.plans import make_bundle, shell_test

from gpuyard import slurm
from gpuyard.errors import RunError
from gpuyard.events import Reporter
from gpuyard.testing.slurm import run_on_slurm

SBATCH = """
    #!/bin/sh
    cp "$1" "$(dirname "$0")/submitted"
    SLURM_JOB_ID=7 bash "$(dirname "$0")/submitted" >/dev/null 2>&1 &
    echo Submitted batch job 7
"""
SQUEUE = """
    #!/bin/sh
    if [ -f "$(dirname "$0")/submitted" ]; then echo 7; fi
"""
SRUN = """
    #!/bin/sh
    until [ -x "$1" ]; do shift; done
    exec "$@"
"""


@pytest.fixture
def submit(repo, monkeypatch):
    """Submit a bundle to a cluster that is made of scripts."""

    def run(sbatch):
        repo.write({"bin/sbatch": sbatch, "bin/srun": SRUN, "bin/squeue": SQUEUE})
        for script in (repo.root / "bin").iterdir():
            script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{repo.root}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("SUBMITIT_LOG_LEVEL", "INFO")  # so that it is restored afterwards
        monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUERIES", 1)
        monkeypatch.setattr(slurm, "_MISSES", 1)
        tests = [shell_test("in a job", 'test "$SLURM_JOB_ID" = 7'), shell_test("red", "false")]
        bundle = make_bundle(repo.root, tests, vendor="cpu")
        return run_on_slurm(bundle, ["--json"], gpus=1, reporter=Reporter())

    return run


def test_a_job_asks_for_a_gpu_and_brings_back_the_outcome(submit, repo):
    done = submit(SBATCH)
    counts = json.loads(done.stdout)
    assert (done.returncode, counts["passed"], counts["failed"]) == (1, 1, 1)
    assert "#SBATCH --gres=gpu:1" in (script := (repo.root / "bin/submitted").read_text())
    assert "--gpus" not in script  # which Slurm refuses without select/cons_tres


def test_a_refusal_is_passed_on(submit):
    with pytest.raises(RunError, match="Slurm refused the job: no such partition"):
        submit("#!/bin/sh\necho sbatch: error: no such partition >&2; exit 1")


def test_a_job_that_vanishes_is_not_waited_for(submit):
    with pytest.raises(RunError, match="job 7 ended without a result"):
        submit("#!/bin/sh\necho Submitted batch job 7")
