"""The codecs that vendors pack device code with. Each is imported only when a file uses it."""

import sys
from collections.abc import Iterator
from typing import Any, Literal

from gpuyard.elf.span import Span, damaged

_CHUNK = 1 << 16
# Output allowed for each byte of input, past the first chunks. Device code stays under 100.
_MOST_RATIO = 1024
_FREE_OUTPUT = 1 << 20


class Stream:
    """A zlib or zstd stream at the start of `span`. Iterating gives its output in small pieces."""

    def __init__(self, span: Span, codec: Literal["zlib", "zstd"]) -> None:
        self._span = span
        self._decoder: Any
        self._failure: Any
        if codec == "zlib":
            from isal import igzip_lib

            self._decoder = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
            self._failure = igzip_lib.IsalError
        else:
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd

            self._decoder = zstd.ZstdDecompressor()
            self._failure = zstd.ZstdError
        self._fed = self._made = 0

    def __iter__(self) -> Iterator[bytes]:
        while not self._decoder.eof:
            chunk = self._span.head(_CHUNK, self._fed) if self._decoder.needs_input else b""
            if self._decoder.needs_input and not chunk:
                raise damaged(f"{self._span.name} ends too early")
            self._fed += len(chunk)
            try:
                output = self._decoder.decompress(chunk, _CHUNK)
            except self._failure as error:
                raise damaged(f"{self._span.name} cannot be decompressed ({error})") from None
            self._made += len(output)
            self._check_ratio(self._fed)
            yield output

    def read(self, least: int) -> bytes:
        """At least `least` more bytes, or all that are left."""
        output = bytearray()
        for piece in self:
            output += piece
            if len(output) >= least:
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
        if self._made > _FREE_OUTPUT + _MOST_RATIO * packed:
            raise damaged(f"{self._span.name} expands more than {_MOST_RATIO} times")


def expand_lz4(span: Span, size: int) -> bytes:
    import lz4.block  # type: ignore[import-untyped]

    try:
        return bytes(lz4.block.decompress(span.head(span.size), uncompressed_size=size))
    except lz4.block.LZ4BlockError:
        raise damaged(f"{span.name} cannot be decompressed") from None
