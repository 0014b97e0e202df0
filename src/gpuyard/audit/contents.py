"""Find the binaries in a file, a wheel or a folder."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from gpuyard.audit.binary import MAGIC_SIZE, Binary, has_binary_magic, is_binary, read_binary
from gpuyard.elf.archive import THIN_MAGIC
from gpuyard.elf.view import damaged
from gpuyard.errors import AuditError

_ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")
# Unpacked bytes allowed for each byte of a wheel, past the first. Real wheels stay under 20.
_MAX_RATIO = 100
_FREE_BYTES = 64 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
_WHEEL_CODECS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def read_contents(path: Path, *, kernels: bool = False) -> list[Binary]:
    """Read every binary. A wheel's member is named by the wheel's path, then its own."""
    read = partial(read_binary, embedded=True, kernels=kernels)
    try:
        if path.is_dir():
            return list(_read_folder(path, read))
        return list(_read_wheel(path, read)) if _is_zip(path) else [read(path)]
    except OSError as error:
        raise AuditError(
            f"{error.filename or path}: {error.strerror}",
            "check the path, its permissions, and free space in TMPDIR",
        ) from None


def _read_folder(root: Path, read: Callable[..., Binary]) -> Iterator[Binary]:
    seen = set()
    paths = _walk(root)
    # Skipping them would report a folder full of kernels as having none.
    dlls = [path for path in paths if path.suffix.lower() == ".dll"]
    if dlls and not any(path.is_file() and is_binary(path) for path in paths):
        raise AuditError(f"{dlls[0]}: Windows binaries cannot be read", "audit the Linux build")
    for path in paths:
        if path.is_file() and (target := path.resolve()) not in seen:
            seen.add(target)
            if is_binary(path):
                yield read(path)
            elif path.suffix.lower() == ".whl":
                yield from _read_wheel(path, read)
            elif _head(path).startswith(THIN_MAGIC):
                yield Binary(path, (), unreadable=("its members outside the archive",))


def _walk(root: Path) -> list[Path]:
    """List files, symlinks last so that a library keeps its own name. Skip linked folders."""
    found: list[Path] = []
    folders = [root]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                (folders if entry.is_dir(follow_symlinks=False) else found).append(Path(entry))
    return sorted(found, key=lambda path: (path.is_symlink(), path))


def _is_zip(path: Path) -> bool:
    return path.is_file() and _head(path).startswith(_ZIP_MAGICS)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAGIC_SIZE)


def _read_wheel(path: Path, read: Callable[..., Binary]) -> Iterator[Binary]:
    try:
        with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as scratch:
            _check_members(wheel.infolist(), path)
            # One file in turn takes every member, so no member's name ever reaches the disk.
            unpacked = Path(scratch, "member")
            for member in sorted(wheel.infolist(), key=lambda member: member.filename):
                with wheel.open(member) as source:
                    if not has_binary_magic(head := source.read(MAGIC_SIZE)):
                        continue
                    with unpacked.open("wb") as target:
                        target.write(head)
                        shutil.copyfileobj(source, target)
                name = Path(f"{path}/{member.filename}")
                yield read(unpacked, shown_as=name)
    except _ZIP_ERRORS as error:
        raise damaged(str(error) or "a member ends too early").at(str(path)) from None


def _check_members(members: list[zipfile.ZipInfo], path: Path) -> None:
    if sum(member.file_size for member in members) > _FREE_BYTES + _MAX_RATIO * path.stat().st_size:
        raise AuditError(
            f"{path}: it expands more than {_MAX_RATIO} times",
            "if you trust it, unpack it and audit the folder",
        )
    for member in members:
        if member.compress_type not in _WHEEL_CODECS:
            raise AuditError(
                f"{path}: {member.filename!r} is neither stored nor deflated",
                "unpack it, and audit the folder",
            )
    # Skipping its DLLs would report a wheel full of kernels as having none.
    if path.stem.lower().endswith(("-win_amd64", "-win_arm64", "-win32")):
        raise AuditError(f"{path}: Windows binaries cannot be read", "audit the Linux wheel")
