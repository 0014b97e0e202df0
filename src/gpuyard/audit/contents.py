"""Find the binaries in a file, an archive or a folder, and note all that cannot be read."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from gpuyard.audit import archives
from gpuyard.audit.binary import Binary, has_binary_magic, read_binary, vendor_suffixes
from gpuyard.elf.archive import THIN_MAGIC
from gpuyard.errors import AuditError

_CHUNK = 1 << 20
_MAX_DEPTH = 6
_HOST_SUFFIXES = (".so", ".a", ".o", ".bc", ".spv", ".dll", ".pyd", ".dylib", ".run")
_VERSION = re.compile(r"(?<=\.so)[.0-9]+$")
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|INPUT|GROUP|OUTPUT_FORMAT)")


@dataclass
class Contents:
    # With a file that may hold device code but cannot be read, as one with `unreadable`.
    binaries: list[Binary] = field(default_factory=list)
    # What has no contents to read, each with the reason.
    skipped: dict[Path, str] = field(default_factory=dict)


def read_contents(path: Path, *, kernels: bool = False) -> Contents:
    """Read every binary. An archive's member is named by the archive's path, then its own."""
    reader = _Reader(path, kernels)
    try:
        if path.is_dir():
            reader.read_folder()
        elif path.is_file() and archives.is_archive(path, _head(path)):
            reader.read_file(path)
        else:
            reader.contents.binaries.append(read_binary(path, embedded=True, kernels=kernels))
    except OSError as error:
        raise AuditError(
            f"{error.filename or path}: {error.strerror}",
            "check the path, its permissions, and free space in TMPDIR",
        ) from None
    binaries = reader.contents.binaries
    if binaries and all(binary.path.suffix.lower() == ".dll" for binary in binaries):
        first = binaries[0]
        if first.unreadable:
            raise AuditError(
                f"{first.path}: Windows binaries cannot be read", "audit a Linux build"
            )
    return reader.contents


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(archives.HEAD_SIZE)


class _Reader:
    def __init__(self, root: Path, kernels: bool) -> None:
        self.contents = Contents()
        self._root = root
        self._kernels = kernels
        self._allowance = 0  # the bytes that the file at hand may still unpack to

    def read_folder(self) -> None:
        """Read each file once. Links come last, so that a library keeps its own name."""
        seen: set[Path] = set()
        links = [self._root]
        for link in links:
            for path in self._walk(link, seen, links):
                self.read_file(path)

    def _walk(self, path: Path, seen: set[Path], links: list[Path]) -> Iterator[Path]:
        """Yield the regular files at or below `path`, and append the links there to `links`."""
        pending = [path]
        while pending:
            path = pending.pop()
            real = Path(os.path.realpath(path))
            if real in seen:
                continue
            seen.add(real)
            try:
                mode = path.stat().st_mode
            except PermissionError:
                raise
            except OSError:
                self._skip(path, "it is a link that leads nowhere")
                continue
            if stat.S_ISREG(mode):
                yield path
            elif not stat.S_ISDIR(mode):
                self._skip(path, "it is not a regular file")
            elif path.is_symlink() and real in self._root.resolve().parents:
                self._add_unreadable(path, "a link to a folder above the audited one")
            else:
                entries = sorted(path.iterdir())
                links += filter(Path.is_symlink, entries)
                pending += [entry for entry in reversed(entries) if not entry.is_symlink()]

    def read_file(self, path: Path) -> None:
        self._allowance = archives.allowance(path)
        if self._is_readable(path, head := _head(path)):
            self._read(path, path, head, depth=0)

    def _is_readable(self, name: Path, head: bytes) -> bool:
        """Check for a binary or an archive. Note any other file that may hold device code."""
        if has_binary_magic(head) or archives.is_archive(name, head):
            return True
        if head.startswith(THIN_MAGIC):
            self._add_unreadable(name, "its members outside the archive")
        elif head.startswith(archives.OTHER_MAGICS):
            self._add_unreadable(name, "contents packed in an unknown way")
        elif (vendor := _vendor_by_name(name)) is not None and (
            vendor or not _LINKER_SCRIPT.match(head)
        ):
            self._add_unreadable(name, "contents of an unknown format", vendor)
        return False

    def _read(self, file: Path, name: Path, head: bytes, depth: int) -> None:
        if has_binary_magic(head):
            binary = read_binary(file, embedded=True, kernels=self._kernels, shown_as=name)
            self.contents.binaries.append(binary)
        elif depth == _MAX_DEPTH:
            self._add_unreadable(name, f"archives nested more than {_MAX_DEPTH} deep")
        else:
            try:
                self._read_archive(file, name, head, depth)
            except AuditError as error:
                # Other archives are often data, and test data is often damaged on purpose.
                if name == self._root or name.suffix.lower() == ".whl":
                    raise
                cause = error.message.removeprefix(f"{name}: ")
                self._add_unreadable(name, f"contents that do not unpack ({cause})")

    def _read_archive(self, file: Path, name: Path, head: bytes, depth: int) -> None:
        with archives.opened(file, name, head) as members:
            for member, source in members:
                if source is None:
                    self._skip(member, "it is a link out of the archive")
                elif self._is_readable(member, start := source.read(archives.HEAD_SIZE)):
                    # No member's name ever reaches the disk.
                    with tempfile.NamedTemporaryFile() as unpacked:
                        self._copy(start, source, unpacked, name)
                        self._read(Path(unpacked.name), member, start, depth + 1)

    def _copy(self, chunk: bytes, source: IO[bytes], target: IO[bytes], archive: Path) -> None:
        while chunk:
            self._allowance -= target.write(chunk)
            if self._allowance < 0:
                raise archives.too_large(archive)
            chunk = source.read(_CHUNK)
        target.flush()

    def _skip(self, name: Path, reason: str) -> None:
        self.contents.skipped[name] = reason
        if (vendor := _vendor_by_name(name)) is not None:
            self._add_unreadable(name, "its contents elsewhere", vendor)

    def _add_unreadable(self, name: Path, what: str, vendor: str = "") -> None:
        self.contents.binaries.append(Binary(name, (), unreadable={what: vendor}))


def _vendor_by_name(name: Path) -> str | None:
    """Return whose code a file of this name holds: empty for anyone's, None if it is no binary."""
    suffix = Path(_VERSION.sub("", name.name)).suffix.lower()
    return "" if suffix in _HOST_SUFFIXES else vendor_suffixes().get(suffix)
