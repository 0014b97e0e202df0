"""List the members of zip files, tar files and compressed files, as streams."""

import bz2
import gzip
import lzma
import os
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from gpuyard.elf.view import check_count, damaged
from gpuyard.errors import AuditError
from gpuyard.tar_headers import BoundedTarInfo

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_SIZE = 512
# 7z, RPM, LZ4, squashfs, RAR, cpio and Unix compress.
OTHER_MAGICS = (
    *(b"7z\xbc\xaf", b"\xed\xab\xee\xdb", b"\4\x22\x4d\x18", b"hsqs"),
    *(b"Rar!\x1a", b"070701", b"\x1f\x9d"),
)

_ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")
_ZIP_SUFFIXES = (".whl", ".pyz")
_ZIP_CODECS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_TAR_MAGIC, _TAR_MAGIC_AT = b"ustar", 257
_STREAMS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
# Unpacked bytes allowed for each byte of an archive, past the first. Real wheels stay under 20.
_MAX_RATIO = 100
_FREE_BYTES = 64 << 20
_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(EOFError, RuntimeError, ValueError, OverflowError, OSError),
)

# Each member's path below the archive's, and its contents; None for a link that leads out.
Members = Iterator[tuple[Path, IO[bytes] | None]]


def is_archive(name: Path, head: bytes) -> bool:
    """Check for a format that `opened` reads."""
    is_packed = head.startswith((*_ZIP_MAGICS, *_STREAMS))
    return is_packed or _is_tar(head) or name.suffix.lower() in _ZIP_SUFFIXES


def allowance(file: Path) -> int:
    """Return how many bytes a file may unpack to."""
    return _FREE_BYTES + _MAX_RATIO * file.stat().st_size


def too_large(name: Path) -> AuditError:
    return AuditError(
        f"{name}: it expands more than {_MAX_RATIO} times",
        "if you trust it, unpack it and audit the folder",
    )


@contextmanager
def opened(file: Path, name: Path, head: bytes) -> Iterator[Members]:
    """Open an archive. Damage that shows while its members are read becomes an AuditError."""
    openers = [opener for magic, opener in _STREAMS.items() if head.startswith(magic)]
    try:
        with ExitStack() as stack:
            if _is_tar(head):
                archive = stack.enter_context(tarfile.open(file, "r:", tarinfo=BoundedTarInfo))
                yield _tar_members(archive, name)
            elif openers:
                yield iter([(name / name.stem, stack.enter_context(openers[0](file)))])
            else:
                yield _zip_members(stack.enter_context(zipfile.ZipFile(file)), file, name)
    except _ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # the machine's fault, not the archive's
            raise
        raise damaged(str(error) or "a member ends too early").at(str(name)) from None


def _is_tar(head: bytes) -> bool:
    return head.startswith(_TAR_MAGIC, _TAR_MAGIC_AT) and b"\0" in head[:_TAR_MAGIC_AT]


def _leads_out(member: str, target: str) -> bool:
    return os.path.normpath(Path(member).parent / target).startswith(("/", ".."))


def _tar_members(archive: tarfile.TarFile, name: Path) -> Members:
    for number, member in enumerate(archive):
        check_count(number, "members")
        if member.isfile():
            yield Path(f"{name}/{member.name}"), archive.extractfile(member)
        elif member.issym() and _leads_out(member.name, member.linkname):
            yield Path(f"{name}/{member.name}"), None


def _zip_members(archive: zipfile.ZipFile, file: Path, name: Path) -> Members:
    members = sorted(archive.infolist(), key=lambda member: member.filename)
    if sum(member.file_size for member in members) > allowance(file):
        raise too_large(name)
    if name.stem.lower().endswith(("-win_amd64", "-win_arm64", "-win32")):
        raise AuditError(f"{name}: Windows binaries cannot be read", "audit the Linux wheel")
    for member in (member for member in members if not member.filename.endswith("/")):
        if member.compress_type not in _ZIP_CODECS:
            raise AuditError(
                f"{name}: {member.filename!r} is neither stored nor deflated",
                "unpack it, and audit the folder",
            )
        with archive.open(member) as source:
            if not stat.S_ISLNK(member.external_attr >> 16):
                yield Path(f"{name}/{member.filename}"), source
            elif _leads_out(member.filename, os.fsdecode(source.read(HEAD_SIZE))):
                yield Path(f"{name}/{member.filename}"), None
