"""See which files of the checkout are opened while a step runs.

Build systems do not report what `file(READ)`, a feature check or a custom command reads. The
kernel does, though not by whom: another reader can only cause a needless clean start.
"""

import select
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from inotify_simple import INotify, flags

_POLL_SECONDS = 0.1


@dataclass(eq=False)
class Opened:
    paths: set[str] = field(default_factory=set)  # real ones, of files and directories
    # False if the kernel could not watch, or lost events: then anything may have been opened.
    is_complete: bool = True


class Watcher:
    """Serves all the steps of a command. Sets nothing up until the first asks."""

    def __init__(self, folders: Callable[[], Iterable[str]], probe: Path) -> None:
        """`probe` is a file in one of the folders, to find out whether watching works there."""
        self._list_folders, self._probe = folders, probe
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._inotify: INotify | None = None
        self._folders: dict[int, str] = {}
        self._recordings: set[Opened] = set()
        self._works: bool | None = None

    @contextmanager
    def recording(self) -> Iterator[Opened]:
        with self._lock:
            if self._works is None:
                self._works = self._start()
            self._drain()
            self._recordings.add(opened := Opened(is_complete=self._works))
        try:
            yield opened
        finally:
            with self._lock:
                self._drain()
                self._recordings.remove(opened)

    def close(self) -> None:
        self._closed.set()

    def _start(self) -> bool:
        try:
            self._inotify = inotify = INotify()
            threading.Thread(target=self._keep_draining, args=[inotify], daemon=True).start()
            for folder in list(self._list_folders()):
                with suppress(FileNotFoundError, PermissionError):
                    self._folders[inotify.add_watch(folder, flags.CLOSE_NOWRITE)] = folder
        except OSError:  # the user's limit of watches, or of instances
            return False
        self._probe.read_bytes()
        return any(event.name == self._probe.name for event in inotify.read(timeout=0))

    def _keep_draining(self, inotify: INotify) -> None:
        """Read the events as they come, since the kernel's queue is short."""
        while not self._closed.wait(_POLL_SECONDS / 10):
            if select.select([inotify], [], [], _POLL_SECONDS)[0]:
                with self._lock:
                    self._drain()
        inotify.close()

    def _drain(self) -> None:
        events = self._inotify.read(timeout=0) if self._inotify else []
        is_lost = any(event.mask & flags.Q_OVERFLOW for event in events)
        places = {(event.wd, event.name) for event in events if event.wd in self._folders}
        paths = [f"{self._folders[watch]}/{name}".rstrip("/") for watch, name in places]
        for opened in self._recordings:
            opened.paths.update(paths)
            opened.is_complete &= not is_lost
