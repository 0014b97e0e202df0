"""Run a fetch on daemon threads, so that a stalled socket cannot hold up Ctrl-C."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
CORES = min(len(os.sched_getaffinity(0)), 4)  # more would only queue at the disk
_GRACE_SECONDS = 1.0


class _Cancelled(BaseException):
    pass


class Workers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._cancelled = threading.Event()

    def checkpoint(self) -> None:
        """Unwind the calling worker after an interrupt. Call this between chunks."""
        if self._cancelled.is_set():
            raise _Cancelled

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Start items in order. After a failure none is started, but those begun are finished."""
        pending = deque(enumerate(items))
        results: dict[int, Result] = {}
        failures: list[BaseException] = []
        taking = threading.Lock()

        def run() -> None:
            while True:
                with taking:
                    if failures or not pending:
                        return
                    index, item = pending.popleft()
                try:
                    results[index] = work(item)
                except BaseException as error:
                    failures.append(error)

        threads = [threading.Thread(target=run, daemon=True) for _ in items[: self._count]]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException:
            self._cancelled.set()
            deadline = time.monotonic() + _GRACE_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
            raise
        if failures:
            raise failures[0]
        return [results[index] for index in range(len(items))]
