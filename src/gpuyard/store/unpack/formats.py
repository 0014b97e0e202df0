"""Read the members of zip, wheel, conda, deb and tar files, as a stream.

The format is told from the first bytes, since download links often have no useful name.
"""

import bz2
import gzip
import io
import lzma
import posixpath
import stat
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

from debian.arfile import ArError, ArFile, ArMember
from isal import igzip, igzip_lib

from gpuyard.errors import FetchError
from gpuyard.files import CHUNK
from gpuyard.store.manifest import walk

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd
from gpuyard.tar_headers import BoundedTarInfo

_AR_MAGIC = b"!<arch>\n"
_MAX_LINK = 4096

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


def archive_members(path: Path) -> Generator[Member, None, None]:
    with path.open("rb") as file:
        head = file.read(8)
        file.seek(0)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            yield from _zip_members(file)
        elif head == _AR_MAGIC:
            yield from _deb_members(file)
        else:
            yield from tar_members(file)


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


def _is_conda_payload(name: str) -> bool:
    return name.startswith("pkg-") and name.endswith(".tar.zst")


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        payloads = [info for info in archive.infolist() if _is_conda_payload(info.filename)]
        if payloads and "metadata.json" in names:
            with archive.open(payloads[0]) as payload:
                members = tar_members(payload)
                yield from (member for member in members if not member.name.startswith("info/"))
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
                # Wheels often lack executable bits, which installers then supply.
                program = wheel and name.split("/")[-2:-1] in (["bin"], ["scripts"])
                runs = program or bool(mode & 0o111)
                chunks = _zip_chunks(file, archive, info)
                yield Member(name, "file", info.file_size, runs, chunks=chunks, crc32=info.CRC)


def _zip_chunks(
    file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo
) -> Iterator[bytes]:
    if info.compress_type != zipfile.ZIP_DEFLATED or info.flag_bits & 1:  # 1: encrypted
        with archive.open(info) as member:
            yield from _chunks(member)
        return
    file.seek(info.header_offset)
    name_size, extra_size = struct.unpack("<26xHH", file.read(30))
    file.seek(name_size + extra_size, io.SEEK_CUR)
    yield from _inflated(file, info.compress_size)


def _inflated(file: IO[bytes], left: int) -> Iterator[bytes]:
    """Inflate the next `left` bytes, with ISA-L, which is much faster than zipfile's zlib."""
    inflater = igzip_lib.IgzipDecompressor()
    while not inflater.eof:
        data = file.read(min(left, CHUNK // 4)) if inflater.needs_input else b""
        left -= len(data)
        chunk = inflater.decompress(data, CHUNK)
        if not (data or chunk) and inflater.needs_input:
            return  # cut short, which the size and CRC then show
        yield chunk


def _deb_members(file: io.BufferedReader) -> Iterator[Member]:
    try:
        parts = [part for part in ArFile(fileobj=file) if (part.name or "").startswith("data.tar")]
    except ArError as error:
        raise ValueError(error) from error
    if not parts:
        raise ValueError("it has no data.tar")
    for member in tar_members(parts[0]):
        if member.kind == "symlink" and member.target.startswith("/"):
            folder = posixpath.dirname("/" + member.name)
            yield member._replace(target=posixpath.relpath(member.target, folder))
        else:
            yield member


def tar_members(file: Any) -> Iterator[Member]:
    head = file.read(4096)
    file.seek(0)
    with (
        _decompressed(file, head) as plain,
        tarfile.TarFile(fileobj=plain, encoding="utf-8", tarinfo=BoundedTarInfo) as archive,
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
        # ISA-L needs `readinto`, which a .deb's member lacks.
        reader: Any = gzip.GzipFile if isinstance(file, ArMember) else igzip.IGzipFile
        return closing(reader(fileobj=file, mode="rb"))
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
