"""Run steps side by side, each after those it needs. A failure stops only its dependents."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from queue import SimpleQueue
from typing import Generic, TypeVar

from gpuyard.errors import GpuyardError

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Step(Generic[Key]):
    needs: Sequence[Key]
    work: Callable[[], None]
    # Asked first, on the scheduler's own thread: True means that there is no work.
    is_done: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Failures(Generic[Key]):
    errors: dict[Key, GpuyardError]
    not_run: list[Key]


def run_steps(
    steps: Mapping[Key, Step[Key]], *, at_once: int, stop: Callable[[], None]
) -> Failures[Key]:
    """`stop` must make running steps return; it is called on Ctrl-C or an unexpected error."""
    graph = TopologicalSorter({key: step.needs for key, step in steps.items()})
    graph.prepare()
    finished: SimpleQueue[tuple[Key, BaseException | None]] = SimpleQueue()
    running: dict[Key, threading.Thread] = {}
    waiting: list[Key] = []
    failed: dict[Key, GpuyardError] = {}
    reached: set[Key] = set()

    def work(key: Key) -> None:
        try:
            steps[key].work()
            finished.put((key, None))
        except BaseException as error:
            finished.put((key, error))

    try:
        while True:
            while ready := graph.get_ready():
                reached.update(ready)
                for key in ready:
                    if steps[key].is_done():
                        graph.done(key)
                    else:
                        waiting.append(key)
            while waiting and len(running) < at_once:
                key = waiting.pop(0)
                running[key] = threading.Thread(target=work, args=[key], daemon=True)
                running[key].start()
            if not running:
                return Failures(failed, [key for key in steps if key not in reached])
            key, error = finished.get()
            del running[key]
            if error is None:
                graph.done(key)
            elif isinstance(error, GpuyardError):
                failed[key] = error
            else:
                raise error
    except BaseException:
        stop()
        for thread in running.values():
            thread.join(timeout=2)
        raise
