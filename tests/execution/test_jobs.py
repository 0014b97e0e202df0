import os

import pytest

from gpuyard.execution.jobs import Resources, find_resources, job_limit
from gpuyard.model.config import BuildTable

BIG_MACHINE = Resources(cores=64, memory=8 << 30)


def test_memory_caps_the_jobs_and_says_so():
    limit = job_limit(BIG_MACHINE, BuildTable())
    assert limit.jobs == 4
    assert all(part in limit.reason for part in ("64 cores", "8.0 GiB", "--jobs"))


def test_the_cap_can_be_overridden():
    assert job_limit(BIG_MACHINE, BuildTable(memory_per_job_mib=512)).jobs == 16
    assert job_limit(BIG_MACHINE, BuildTable(jobs=10)).jobs == 10
    assert job_limit(BIG_MACHINE, BuildTable(jobs=10), 32).jobs == 32


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/ci/job\n",
            "sys/fs/cgroup/ci/memory.max": f"{1 << 30}\n",
            "sys/fs/cgroup/ci/cpu.max": "max 100000\n",
            "sys/fs/cgroup/ci/job/memory.max": "max\n",
            "sys/fs/cgroup/ci/job/cpu.max": "250000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{1 << 30}\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_the_tightest_cgroup_limit_counts(repo, files, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    assert find_resources(repo.write(files)) == Resources(cores=3, memory=1 << 30)
