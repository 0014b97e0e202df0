"""Run the parts of one compilation side by side, in job slots from the GNU jobserver."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from gpuyard.cache.launcher.command import Result

Job = Callable[[], Result]
_POLL_SECONDS = 0.05


class JobSlots:
    """The slots held beyond the one that every job has. Without a jobserver there are none."""

    def __init__(self) -> None:
        self.tokens: list[bytes] = []
        self._fifo: int | None = None
        named = re.findall(r"--jobserver-auth=fifo:(\S+)", os.environ.get("MAKEFLAGS", ""))
        with suppress(OSError, IndexError):
            self._fifo = os.open(named[-1], os.O_RDWR | os.O_NONBLOCK)

    def __enter__(self) -> "JobSlots":
        return self

    def __exit__(self, *error: object) -> None:
        self.keep(0)
        if self._fifo is not None:
            os.close(self._fifo)

    def borrow(self) -> bool:
        """Take one more, if one is free."""
        if self._fifo is not None:
            with suppress(BlockingIOError):
                self.tokens.append(os.read(self._fifo, 1))
                return True
        return False

    def keep(self, count: int) -> None:
        """Give back all but `count`."""
        while self._fifo is not None and len(self.tokens) > max(count, 0):
            os.write(self._fifo, self.tokens.pop())


def side_by_side(jobs: Sequence[Job], after: Mapping[Job, Collection[Job]] = {}) -> list[Result]:
    """Run as many at once as there are slots, taking up any that come free. Stop at a failure.

    The first in `jobs` that need not wait for another, by `after`, is the next to start.
    """
    waiting = list(jobs)
    started: dict[Job, Future[Result]] = {}
    with JobSlots() as slots, ThreadPoolExecutor(len(jobs)) as pool:
        while True:
            done = {job for job, future in started.items() if future.done()}
            running = [future for job, future in started.items() if job not in done]
            if any(started[job].exception() or started[job].result().code for job in done):
                waiting.clear()
            ready = [job for job in waiting if done.issuperset(after.get(job, ()))]
            slots.keep(len(running) + len(ready) - 1)
            if ready and (len(running) <= len(slots.tokens) or slots.borrow()):
                waiting.remove(ready[0])
                started[ready[0]] = pool.submit(ready[0])
            elif running:
                wait(running, _POLL_SECONDS if ready else None, FIRST_COMPLETED)
            else:
                return [future.result() for future in started.values()]
