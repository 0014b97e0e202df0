"""A bounds-checked view of a file's bytes."""

import mmap
import re
import struct
from typing import Any

from gpuyard.errors import AuditError

_NOT_PADDING = re.compile(rb"[^\0]")
_LONGEST_TEXT = 1 << 17  # template kernels have very long names
_LONGEST_PATTERN = 128
_WINDOW = 16 << 20
# Of sections, archive members, fat binaries, or images in one; far above any real file's.
MAX_PARTS = 1 << 19


def damaged(cause: str) -> AuditError:
    return AuditError(f"damaged or truncated: {cause}", "build or download it again")


def out_of_memory() -> AuditError:
    return AuditError("out of memory", "allow more memory; `ulimit -v` must exceed the file's size")


def check_count(count: int, what: str, limit: int = MAX_PARTS) -> None:
    if count > limit:
        raise AuditError(f"it has more than {limit} {what}", "check that it is not damaged")


class ByteView:
    """`name` says what the bytes are, for errors."""

    __slots__ = ("_data", "_released", "_start", "name", "size")

    def __init__(self, data: bytes | mmap.mmap, name: str, start: int = 0, size: int | None = None):
        self._data = data
        self._start = start
        self._released = 0
        self.name = name
        self.size = len(data) if size is None else size

    @property
    def start(self) -> int:
        """The offset in the whole file."""
        return self._start

    def part(self, name: str, offset: int, size: int | None = None) -> "ByteView":
        """Return `size` bytes from `offset`, or all the rest."""
        size = self.size - offset if size is None else size
        if size < 0 or offset + size > self.size:
            raise damaged(f"{name} runs past the end of {self.name}")
        return ByteView(self._data, name, self._start + offset, size)

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        if offset + struct.calcsize(layout) > self.size:
            raise damaged(f"{self.name} ends too early")
        return struct.unpack_from(layout, self._data, self._start + offset)

    def head(self, size: int, offset: int = 0) -> bytes:
        return self._data[self._start + offset : self._start + min(offset + size, self.size)]

    def startswith(self, *magics: bytes) -> bool:
        return self.head(max(map(len, magics))).startswith(magics)

    def text(self, offset: int) -> str:
        """Read the zero-terminated string at `offset`."""
        start = self._start + min(offset, self.size)
        end = self._data.find(b"\0", start, min(start + _LONGEST_TEXT, self._start + self.size))
        if end < 0:
            raise damaged(f"a name in {self.name} has no end")
        return self._data[start:end].decode(errors="replace")

    def contains(self, text: bytes) -> bool:
        return self._data.find(text, self._start, self._start + self.size) >= 0

    def skip_padding(self, offset: int) -> int:
        """Return the offset of the next byte that is not zero, or the size."""
        return self.find(_NOT_PADDING, offset)

    def find(self, pattern: re.Pattern[bytes], offset: int) -> int:
        """Return the offset of the next match of a short pattern, or the size."""
        for start in range(offset, self.size, _WINDOW):
            self.release_pages(start)
            end = min(start + _WINDOW + _LONGEST_PATTERN, self.size)
            if found := pattern.search(self._data, self._start + start, self._start + end):
                return found.start() - self._start
        return self.size

    def release_pages(self, offset: int) -> None:
        """Drop the pages read so far, so that a scan does not keep the whole file in memory."""
        if offset - self._released >= _WINDOW and isinstance(self._data, mmap.mmap):
            self._data.madvise(mmap.MADV_DONTNEED)
            self._released = offset
