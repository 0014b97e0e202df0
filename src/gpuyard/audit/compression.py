"""Decompress device code, with limits on the size of the output."""

import sys
from collections.abc import Iterator
from typing import Any, Literal

import lz4.block  # type: ignore[import-untyped]
from isal import igzip_lib

from gpuyard.elf.view import ByteView, damaged

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ERRORS: Any = (igzip_lib.IsalError, zstd.ZstdError)  # isal's stub does not declare an exception
_CHUNK = 1 << 16
# Output allowed for each byte of input, past the first chunks. Device code stays under 100.
_MAX_RATIO = 1024
_FREE_OUTPUT = 1 << 20


class Decompressor:
    """A zlib or zstd stream at the start of `view`. Iterating gives its output in small pieces."""

    def __init__(self, view: ByteView, codec: Literal["zlib", "zstd"]) -> None:
        self._view = view
        self._decoder = (
            igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
            if codec == "zlib"
            else zstd.ZstdDecompressor()
        )
        self._fed = self._produced = 0

    def __iter__(self) -> Iterator[bytes]:
        while not self._decoder.eof:
            chunk = self._view.head(_CHUNK, self._fed) if self._decoder.needs_input else b""
            if self._decoder.needs_input and not chunk:
                raise damaged(f"{self._view.name} ends too early")
            self._fed += len(chunk)
            try:
                output = self._decoder.decompress(chunk, _CHUNK)
            except _ERRORS as error:
                if "Allocation error" in str(error):  # zstd's error has no code
                    raise MemoryError from None
                raise damaged(f"{self._view.name} cannot be decompressed ({error})") from None
            self._produced += len(output)
            self._check_ratio(self._fed)
            yield output

    def read(self, size: int) -> bytes:
        """Return at least `size` more bytes, or all that are left."""
        output = bytearray()
        for piece in self:
            output += piece
            if len(output) >= size:
                break
        return bytes(output)

    def packed_size(self) -> int:
        """Read to the end, to learn where that is."""
        for _ in self:
            pass
        size = self._fed - len(self._decoder.unused_data)
        self._check_ratio(size)
        return size

    def _check_ratio(self, packed: int) -> None:
        if self._produced > _FREE_OUTPUT + _MAX_RATIO * packed:
            raise damaged(f"{self._view.name} expands more than {_MAX_RATIO} times")


def expand_lz4(view: ByteView, size: int) -> bytes:
    try:
        return bytes(lz4.block.decompress(view.head(view.size), uncompressed_size=size))
    except lz4.block.LZ4BlockError:
        raise damaged(f"{view.name} cannot be decompressed") from None
