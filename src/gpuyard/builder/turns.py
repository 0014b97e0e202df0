"""Let packages build side by side, or one alone.

A file that turns up in the prefix can be put down to a package only if that one ran alone.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class Turn:
    is_exclusive: bool
    had_company: bool = False


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[Turn] = set()
        self._waiting: list[Turn] = []

    @contextmanager
    def take(self, *, alone: bool) -> Iterator[Turn]:
        turn = Turn(alone)

        def may_start() -> bool:
            exclusive = alone or any(other.is_exclusive for other in self._running)
            return self._waiting[0] is turn and not (exclusive and self._running)

        with self._changed:
            self._waiting.append(turn)
            self._changed.wait_for(may_start)
            self._waiting.remove(turn)
            self._running.add(turn)
            for each in self._running if len(self._running) > 1 else ():
                each.had_company = True
            self._changed.notify_all()
        try:
            yield turn
        finally:
            with self._changed:
                self._running.remove(turn)
                self._changed.notify_all()
