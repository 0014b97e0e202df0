"""A GNU jobserver: one job limit across every Ninja, however deeply it is nested."""

import os
import select
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.2


class Stopped(Exception):
    """The build was interrupted."""


class JobServer:
    def __init__(self, jobs: int) -> None:
        # MAKEFLAGS is split at spaces, so the FIFO cannot be in the checkout.
        spaced = " " in tempfile.gettempdir()
        self._folder = Path(tempfile.mkdtemp(prefix="gpuyard-", dir="/tmp" if spaced else None))
        fifo = self._folder / "jobs"
        os.mkfifo(fifo, 0o600)
        self._tokens = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        os.write(self._tokens, b"+" * jobs)
        self._next_in_line = threading.Lock()
        # GNU Make before 4.4 stops at a FIFO jobserver. After "--", only Ninja sees it.
        self.env = {"MAKEFLAGS": f"-- --jobserver-auth=fifo:{fifo}"}

    @contextmanager
    def slot(self, stopping: threading.Event) -> Iterator[None]:
        """Held for a command: the protocol lets each client run one job without asking."""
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

    def close(self) -> None:
        os.close(self._tokens)
        shutil.rmtree(self._folder, ignore_errors=True)
