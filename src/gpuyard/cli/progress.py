"""Show a progress bar for each running download."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

_LOCK = threading.Lock()
_BARS = progress.Progress(
    progress.TextColumn("{task.description}", markup=False),
    progress.BarColumn(),
    progress.DownloadColumn(),
    progress.TransferSpeedColumn(),
    console=Console(stderr=True),
    transient=True,
)


@contextmanager
def bar(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    with _LOCK:
        _BARS.start()
        task = _BARS.add_task(name, total=total)
    try:
        yield lambda done: _BARS.update(task, completed=done)
    finally:
        with _LOCK:
            _BARS.remove_task(task)
            if not _BARS.tasks:
                _BARS.stop()
