"""How many jobs this machine, or its cgroup, really has room for."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuyard.model.config import BuildTable


@dataclass(frozen=True)
class Resources:
    cores: int
    memory: int


@dataclass(frozen=True)
class JobLimit:
    jobs: int
    reason: str


def job_limit(resources: Resources, settings: BuildTable, override: int | None = None) -> JobLimit:
    if override or settings.jobs:
        return JobLimit(override or settings.jobs or 1, "--jobs" if override else "[build] jobs")
    by_memory = max(1, resources.memory // (settings.memory_per_job_mib << 20))
    if by_memory >= resources.cores:
        return JobLimit(resources.cores, "one for each core")
    return JobLimit(
        by_memory,
        f"{resources.cores} cores, but {resources.memory / 2**30:.1f} GiB of memory at "
        f"{settings.memory_per_job_mib} MiB a job; --jobs overrides this",
    )


def find_resources(system_root: Path = Path("/")) -> Resources:
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups(system_root):
        # Each limit has one name in cgroup v2 and another in v1.
        memory = min([memory, *_numbers(group, "memory.max", "memory.limit_in_bytes")])
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return Resources(cores, memory)


def _cgroups(system_root: Path) -> Iterator[Path]:
    """This process's groups and all above them, since any of them may hold the limit."""
    membership = system_root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in [group, *group.parents]:
            yield system_root / "sys/fs/cgroup" / controllers / level


def _numbers(group: Path, *names: str) -> list[int]:
    """Leaves out "max" and -1, which stand for no limit."""
    texts = [(group / name).read_text() for name in names if os.access(group / name, os.R_OK)]
    return [int(word) for text in texts for word in text.split() if word.isdigit()]
