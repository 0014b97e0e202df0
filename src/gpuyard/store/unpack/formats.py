"""Read the members of zip, wheel, conda, deb and tar files in bounded memory.

The format is told from the first bytes, since download links often have no useful name.
"""

import bz2
import io
import lzma
import posixpath
import stat
import struct
import sys
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

from isal import igzip, igzip_lib

from gpuyard.errors import FetchError
from gpuyard.store.manifest import CHUNK, walk
from gpuyard.store.unpack.links import UNSAFE_HINT

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_INDEX = 16 << 20
_MAX_TAR_HEADER = CHUNK
_MAX_LINK = 4096
_SMALL_WINDOW_LOG, _MAX_WINDOW_LOG = 24, 27
_LARGE_WINDOW = threading.Lock()

# What the libraries raise for bytes that are not what they should be.
DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    tarfile.TarError,
    zipfile.BadZipFile,
    cast(type[Exception], igzip_lib.IsalError),  # its stub calls it an instance
    lzma.LZMAError,
    zstd.ZstdError,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,  # zip: a password, or an unknown method
)


class Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    size: int = 0
    executable: bool = False
    target: str = ""
    chunks: Iterable[bytes] = ()  # to be read before the next member
    crc32: int | None = None


class _Capped(io.RawIOBase):
    """tarfile and zipfile read a header whole, whatever size it claims."""

    def __init__(self, inner: Any, limit: int) -> None:
        self._inner = inner
        self._limit = limit

    def read(self, size: int = -1) -> bytes:
        if size > self._limit:
            raise FetchError(
                f"an index or header in it is over the limit of {self._limit >> 20} MiB",
                UNSAFE_HINT,
            )
        return bytes(self._inner.read(self._limit if size < 0 else size)) if size else b""

    def readinto(self, buffer: Any) -> int:
        data = self.read(min(len(buffer), self._limit))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._inner.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._inner.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def archive_members(path: Path) -> Generator[Member, None, None]:
    with path.open("rb") as file:
        head = file.read(8)
        file.seek(0)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            yield from _zip_members(file)
        elif head == b"!<arch>\n":
            yield from _deb_members(file)
        else:
            yield from _tar_members(file)


def folder_members(folder: Path) -> Generator[Member, None, None]:
    for name, entry in walk(folder):
        status = entry.stat(follow_symlinks=False)
        if entry.is_symlink():
            yield Member(name, "symlink", target=str(Path(entry).readlink()))
        elif entry.is_file():
            with Path(entry).open("rb") as file:
                runs = bool(status.st_mode & 0o111)
                yield Member(name, "file", status.st_size, runs, chunks=_chunks(file))
        else:
            yield Member(name, "folder" if entry.is_dir() else "special")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK), b"")


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(_Capped(file, MAX_INDEX)) as archive:
        names = archive.namelist()
        payloads = [name for name in names if name.startswith("pkg-") and name.endswith(".tar.zst")]
        if payloads and "metadata.json" in names:  # conda
            with archive.open(payloads[0]) as payload:
                yield from (m for m in _tar_members(payload) if not m.name.startswith("info/"))
            return
        wheel = any(name.endswith(".dist-info/WHEEL") for name in names)
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")
            mode = info.external_attr >> 16
            if name.endswith("/"):
                yield Member(name, "folder")
            elif stat.S_ISLNK(mode):
                with archive.open(info) as link:
                    yield Member(name, "symlink", target=link.read(_MAX_LINK).decode())
            else:
                # Wheels often lack run bits, which installers then supply.
                program = wheel and name.split("/")[-2:-1] in (["bin"], ["scripts"])
                runs = program or bool(mode & 0o111)
                chunks = _zip_chunks(file, archive, info)
                yield Member(name, "file", info.file_size, runs, chunks=chunks, crc32=info.CRC)


def _zip_chunks(
    file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo
) -> Iterator[bytes]:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile puts no bound on the memory of its other methods.
        raise FetchError(
            f"{info.filename!r} is compressed with zip method {info.compress_type}",
            "repack it as a plain zip, or unpack it and give the folder as the row's `path`",
        )
    if info.compress_type == zipfile.ZIP_STORED or info.flag_bits & 1:
        with archive.open(info) as member:
            yield from _chunks(member)
        return
    # Nearly all of a cold fetch is spent here, and ISA-L inflates much faster than zipfile's zlib.
    file.seek(info.header_offset)
    name_size, extra_size = struct.unpack("<26xHH", file.read(30))
    file.seek(name_size + extra_size, io.SEEK_CUR)
    inflater = igzip_lib.IgzipDecompressor()
    left = info.compress_size
    while not inflater.eof:
        data = file.read(min(left, CHUNK // 4)) if inflater.needs_input else b""
        left -= len(data)
        chunk = inflater.decompress(data, CHUNK)
        if not (data or chunk) and inflater.needs_input:
            return  # cut short, which the size and CRC then show
        yield chunk


def _deb_members(file: io.BufferedReader) -> Iterator[Member]:
    from debian.arfile import ArError, ArFile

    try:
        parts = [part for part in ArFile(fileobj=file) if (part.name or "").startswith("data.tar")]
    except ArError as error:
        raise ValueError(error) from error
    if not parts:
        raise ValueError("it has no data.tar")
    for member in _tar_members(_Capped(parts[0], MAX_INDEX)):
        if member.kind == "symlink" and member.target.startswith("/"):
            folder = posixpath.dirname("/" + member.name)
            yield member._replace(target=posixpath.relpath(member.target, folder))
        else:
            yield member


def _tar_members(file: Any) -> Iterator[Member]:
    head = file.read(4096)
    file.seek(0)
    with (
        _window_turn(head),
        _decompressed(file, head) as plain,
        tarfile.TarFile(fileobj=_Capped(plain, _MAX_TAR_HEADER), encoding="utf-8") as archive,
    ):
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
            if info.isreg() and (content := archive.extractfile(info)):
                runs = bool(info.mode & 0o111)
                yield Member(info.name, "file", info.size, runs, chunks=_chunks(content))
            elif info.issym() or info.islnk():
                kind: Literal["symlink", "hardlink"] = "symlink" if info.issym() else "hardlink"
                yield Member(info.name, kind, target=info.linkname)
            else:
                yield Member(info.name, "folder" if info.isdir() else "special")
        # The stream's checksum comes after the tar's padding; a cut stream fails only here.
        plain.read(CHUNK)


def _decompressed(file: Any, head: bytes) -> AbstractContextManager[Any]:
    if head[257:262] == b"ustar":
        return nullcontext(file)
    if head.startswith(b"\x1f\x8b"):
        return igzip.IGzipFile(fileobj=file, mode="rb")  # type: ignore[no-untyped-call]
    if head.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    if head.startswith(b"BZh"):
        return bz2.BZ2File(file)
    if head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18":  # or skippable
        return zstd.ZstdFile(file)
    raise FetchError(
        "it is not an archive that gpuyard unpacks",
        "formats: zip, whl, tar, tar.gz, tar.bz2, tar.xz, tar.zst, conda, deb",
    )


def _window_turn(head: bytes) -> AbstractContextManager[Any]:
    """xz and zstd keep a window of their output in memory, so large ones take turns."""
    if _window_fits(head, _SMALL_WINDOW_LOG):
        return nullcontext()
    if _window_fits(head, _MAX_WINDOW_LOG):
        return _LARGE_WINDOW
    raise FetchError(
        f"it is damaged, or its compression window is over {1 << _MAX_WINDOW_LOG - 20} MiB",
        "unpack it yourself, and give the folder as the row's `path`",
    )


def _window_fits(head: bytes, log: int) -> bool:
    try:
        if head.startswith(b"\xfd7zXZ"):
            lzma.LZMADecompressor(memlimit=(1 << log) + CHUNK).decompress(head, 1)
        elif head.startswith(b"\x28\xb5\x2f\xfd"):
            limit = {int(zstd.DecompressionParameter.window_log_max): log}
            zstd.ZstdDecompressor(options=limit).decompress(head, 1)
    except (lzma.LZMAError, zstd.ZstdError):
        return False
    return True
