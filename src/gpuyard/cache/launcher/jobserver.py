"""Borrow job slots from the GNU jobserver that MAKEFLAGS names."""

import os
import re
import select
import time
from contextlib import suppress


class Slots:
    """The slots held beyond the one that every job has. Without a jobserver there are none."""

    def __init__(self) -> None:
        self._tokens: list[bytes] = []
        self._fifo: int | None = None
        named = re.findall(r"--jobserver-auth=fifo:(\S+)", os.environ.get("MAKEFLAGS", ""))
        with suppress(OSError, IndexError):
            self._fifo = os.open(named[-1], os.O_RDWR | os.O_NONBLOCK)

    def __enter__(self) -> "Slots":
        return self

    def __exit__(self, *error: object) -> None:
        self.keep(0)
        if self._fifo is not None:
            os.close(self._fifo)

    def __len__(self) -> int:
        return len(self._tokens)

    def borrow(self, seconds: float = 0) -> bool:
        """Take one more, if one is free now or within `seconds`."""
        deadline = time.monotonic() + seconds
        while self._fifo is not None:
            with suppress(BlockingIOError):
                self._tokens.append(os.read(self._fifo, 1))
                return True
            if (left := deadline - time.monotonic()) <= 0:
                break
            select.select([self._fifo], [], [], left)
        return False

    def keep(self, count: int) -> None:
        """Give back all but `count`."""
        while self._fifo is not None and len(self._tokens) > max(count, 0):
            os.write(self._fifo, self._tokens.pop())
