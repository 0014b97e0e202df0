"""Work out how many jobs the machine has room for, and share that limit between all commands."""

import math
import os
import select
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuyard.model.config import BuildTable
from gpuyard.process import Stopped, temporary_directory

_POLL_SECONDS = 0.2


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
    """List this process's groups and all above them, since any of them may hold the limit."""
    membership = system_root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in [group, *group.parents]:
            yield system_root / "sys/fs/cgroup" / controllers / level


def _numbers(group: Path, *names: str) -> list[int]:
    """Leave out "max" and -1, which stand for no limit."""
    texts = [(group / name).read_text() for name in names if os.access(group / name, os.R_OK)]
    return [int(word) for text in texts for word in text.split() if word.isdigit()]


class JobServer:
    """A GNU jobserver: one job limit across every Ninja, however deeply it is nested."""

    def __init__(self, fifo: Path, tokens: int) -> None:
        self.fifo = fifo
        self._tokens = tokens
        self._next_in_line = threading.Lock()
        # GNU Make before 4.4 stops at a FIFO jobserver. After "--", only Ninja sees it.
        self.env = {"MAKEFLAGS": f"-- --jobserver-auth=fifo:{fifo}"}

    @contextmanager
    def slot(self, stopping: threading.Event) -> Iterator[None]:
        """Hold a slot for a command: the protocol lets each client run one job without asking."""
        token = b""
        with self._next_in_line:  # or whoever gives a slot back would at once take it again
            while not token:
                if stopping.is_set():
                    raise Stopped
                select.select([self._tokens], [], [], _POLL_SECONDS)
                with suppress(BlockingIOError):  # another client was quicker
                    token = os.read(self._tokens, 1)
        try:
            yield
        finally:
            os.write(self._tokens, token)


@contextmanager
def job_server(jobs: int) -> Iterator[JobServer]:
    # MAKEFLAGS is split at spaces, so the FIFO cannot be in the checkout.
    with temporary_directory(parent="/tmp" if " " in tempfile.gettempdir() else None) as folder:
        os.mkfifo(fifo := folder / "jobs", 0o600)
        with os.fdopen(os.open(fifo, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as tokens:
            tokens.write(b"+" * jobs)
            yield JobServer(fifo, tokens.fileno())
