"""Results go to stdout; progress and warnings go to stderr."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from rich.filesize import decimal

from gpuyard.events import Reporter
from gpuyard.model.archs import Arch
from gpuyard.model.cells import Cell


def format_json(document: object) -> str:
    """Write a JSON document, with paths as text."""
    return msgspec.json.format(msgspec.json.encode(document, enc_hook=str)).decode()


def show_json(document: object) -> None:
    print(format_json(document))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write plain columns that are never wrapped or cut, so that grep finds a whole row."""
    lines = [list(header), *([str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(format_table(header, rows))


def short_path(path: Path) -> str:
    """Make a path relative to the current directory, if it is inside."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_size(size: int) -> str:
    return decimal(size)


def names(archs: Sequence[Arch]) -> list[str]:
    return [str(arch) for arch in archs]


def cell_document(cell: Cell) -> dict[str, object]:
    return {
        "name": cell.name,
        "backend": cell.backend.name,
        "platform": cell.platform,
        "archs": names(cell.archs),
        "build_type": cell.build_type,
        "variant": cell.variant.name or None,
    }


def write_file(path: Path, text: str) -> None:
    """Write in place, not by a rename, since the path may be a pipe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="replace")


class TerminalReporter(Reporter):
    has_warned = False  # whether any reporter of this process has

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def note(self, text: str) -> None:
        with self._lock:
            sys.stderr.write(text + "\n")

    def warn(self, text: str) -> None:
        TerminalReporter.has_warned = True
        self.note(f"warning: {text}")

    @contextmanager
    def transfer(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        if sys.stderr.isatty():
            # Rich's console is slow to import, and most commands download nothing.
            from gpuyard.cli.progress import bar

            with bar(name, total) as advance:
                yield advance
        else:
            self.note(f"fetching {name}" + (f" ({format_size(total)})" if total else ""))
            yield lambda done: None
