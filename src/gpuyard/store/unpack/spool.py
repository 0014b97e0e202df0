"""Decompress an archive on a thread of its own, while it is still being downloaded.

Those bytes are unverified, so they only fill numbered files. Once the hash is right, the ordinary
unpacking moves them into place. Whatever the spool lacks, for any reason, is read from the archive.
"""

import io
import os
import struct
import threading
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from gpuyard.errors import FetchError
from gpuyard.files import remove
from gpuyard.store.unpack.extract import Limits, write_member
from gpuyard.store.unpack.formats import (
    AR_MAGIC,
    DAMAGE,
    Member,
    Spooled,
    inflated,
    is_conda_payload,
    tar_members,
)

START_BYTES = 4 << 20  # a smaller archive is quicker to unpack in one pass
_MAX_RATIO = 50  # of unpacked bytes to the archive's, so that a wrong file cannot fill the disk
_ZIP_HEADER = struct.Struct("<4s2xHH8xIIHH")
_ZIP_MAGIC = b"PK\x03\x04"
_ENCRYPTED_OR_UNSIZED = 0b1001


class Spool:
    """Follows the file `download` into `folder`, holding `turn` while it works."""

    def __init__(
        self, download: Path, size: int | None, folder: Path, turn: AbstractContextManager[Any]
    ) -> None:
        self._download, self._size, self._folder, self._turn = download, size, folder, turn
        self._changed = threading.Condition()
        self._arrived = self._written = self._count = 0
        self._complete = self._cancelled = False
        self._descriptor: int | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._limits = Limits()
        self._spooled = Spooled()

    def arrived(self, size: int) -> None:
        """Note the download's size so far. If that falls, the download has started again."""
        with self._changed:
            self._cancelled |= size < self._arrived
            self._arrived = size
            self._changed.notify()
        if self._descriptor is None and size >= START_BYTES and not self._cancelled:
            self._descriptor = os.open(self._download, os.O_RDONLY)
            self._thread.start()

    def finish(self, checkpoint: Callable[[], None]) -> Spooled:
        """Wait for the rest. Call this only when the download is whole and verified."""
        with self._changed:
            self._complete = True
            self._changed.notify()
        while self._thread.is_alive():
            checkpoint()
            self._thread.join(0.1)
        return Spooled() if self._cancelled else self._spooled

    def close(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify()
        if self._descriptor is not None:
            self._thread.join()
            os.close(self._descriptor)
        remove(self._folder)

    def read_at(self, offset: int, size: int) -> bytes:
        """Read from the download, waiting for bytes that are still to come."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._cancelled or self._complete or self._arrived >= offset + size
            )
        self._check()
        assert self._descriptor is not None
        return os.pread(self._descriptor, size, offset)

    def _check(self) -> None:
        if self._cancelled:
            raise EOFError

    def _run(self) -> None:
        with self._turn, suppress(*DAMAGE, FetchError, MemoryError):
            remove(self._folder)  # left by a killed process
            self._folder.mkdir()
            head = self.read_at(0, len(AR_MAGIC))
            if head.startswith(_ZIP_MAGIC):
                self._zip()
            elif head == AR_MAGIC:
                self._deb()
            else:
                self._tar(0, _Part(self, 0, 1 << 62))

    def _zip(self) -> None:
        """Walk the members' own headers, as far as they give sizes."""
        offset = 0
        while True:
            magic, flags, method, packed, size, name_size, extra_size = _ZIP_HEADER.unpack(
                self.read_at(offset, _ZIP_HEADER.size)
            )
            if magic != _ZIP_MAGIC or flags & _ENCRYPTED_OR_UNSIZED:
                return
            fields = self.read_at(offset + _ZIP_HEADER.size, name_size + extra_size)
            if 0xFFFFFFFF in (packed, size):  # zip64
                size, packed = struct.unpack_from("<4xQQ", fields, name_size)
            start = offset + _ZIP_HEADER.size + len(fields)
            content = _Part(self, start, packed)
            if method == zipfile.ZIP_DEFLATED:
                member = Member("", "file", size, chunks=inflated(content, packed))
                self._spooled.files[offset] = self._keep(member)
            elif is_conda_payload(fields[:name_size].decode(errors="replace")):
                self._tar(offset, content)
            offset = start + packed

    def _deb(self) -> None:
        offset = len(AR_MAGIC)
        while True:
            header = self.read_at(offset, 60)
            offset, size = offset + 60, abs(int(header[48:58]))
            if header.startswith(b"data.tar"):
                return self._tar(0, _Part(self, offset, size))
            offset += size + size % 2

    def _tar(self, key: int, content: "_Part") -> None:
        self._spooled.tars[key] = [self._keep(member) for member in tar_members(content)]

    def _keep(self, member: Member) -> Member:
        self._limits.count(member)
        if member.kind != "file":
            return member
        self._count += 1
        self._written += member.size
        if self._written > _MAX_RATIO * (self._size or self._arrived):
            raise OverflowError
        path = self._folder / str(self._count)
        file = write_member(path, member._replace(executable=False), self._check)
        return member._replace(chunks=(), crc32=file.crc32, spooled=path)


class _Part(io.RawIOBase):
    """A range of the download, as a file."""

    def __init__(self, spool: Spool, start: int, size: int) -> None:
        self._spool, self._start, self._size, self._position = spool, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        size = max(0, min(size, self._size - self._position))
        data = self._spool.read_at(self._start + self._position, size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
