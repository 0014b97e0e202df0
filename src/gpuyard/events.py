"""How the lower layers tell a front end what is happening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Drops every event. Front ends override what they show; any thread may call."""

    def note(self, text: str) -> None:
        """One line of progress."""

    def warn(self, text: str) -> None:
        """Something went wrong, and the work goes on."""

    @contextmanager
    def transfer(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A download of `total` bytes. Yields a function that takes the bytes done so far."""
        yield lambda done: None
