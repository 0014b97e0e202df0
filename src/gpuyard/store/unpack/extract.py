"""Write one row's members into an empty folder, and nowhere else."""

import errno
import os
import re
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from isal.isal_zlib import crc32

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.folders import MANIFEST
from gpuyard.store.manifest import File, Manifest
from gpuyard.store.request import strip_parts
from gpuyard.store.unpack.formats import DAMAGE, Member, archive_members, folder_members
from gpuyard.store.unpack.links import UNSAFE_HINT, make_links

MAX_MEMBERS = 100_000
MAX_BYTES = 64 << 30
MAX_DEPTH = 64
_MAX_NAME_BYTES = 16 << 20  # of all names and link targets together
_LARGE = 8 << 20
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LICENSE = re.compile(r"(licen[cs]e|copying|copyright|notice|eula)([-_.].*)?", re.IGNORECASE)
_MAX_LICENSE_BYTES = 16 << 20  # of all that a manifest holds
_BAD_NAMES = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


def unpack(source: Path, row: Row, root: Path, checkpoint: Callable[[], None]) -> Manifest:
    """Unpack an archive, or copy a folder that is already without the row's strip_prefix."""
    folder = source.is_dir()
    tree = _Tree(root, [] if folder else strip_parts(row), checkpoint)
    try:
        members = folder_members(source) if folder else archive_members(source)
        with closing(members):
            for member in members:
                tree.add(member)
        return tree.finish()
    except DAMAGE as error:
        number = getattr(error, "errno", None)
        if number in _BAD_NAMES and isinstance(error, OSError):
            name = os.path.relpath(error.filename2 or error.filename, root)
            raise FetchError(
                f"the member {name[:200]!r} cannot be made: {error.strerror}", UNSAFE_HINT
            ) from error
        if number not in (None, errno.EINVAL):  # EINVAL: a seek to an offset that makes no sense
            raise
        raise FetchError(
            f"the archive is damaged: {error}", "get a whole copy, and pin that one's sha256"
        ) from error


def is_license(name: str) -> bool:
    """Check whether a relative path is that of a licence file."""
    *parents, base = name.split("/")
    return "licenses" in parents or bool(_LICENSE.fullmatch(base))


class _Tree:
    def __init__(self, root: Path, strip: list[str], checkpoint: Callable[[], None]) -> None:
        self._root = root
        self._strip = strip
        self._checkpoint = checkpoint
        self._manifest = Manifest()
        self._folders: set[str] = set()
        self._parents = {""}
        self._skipped: set[str] = set()
        self._limits = _Limits()
        self._licenses: dict[str, bytes] = {}
        self._license_bytes = 0

    def add(self, member: Member) -> None:
        self._limits.count(member)
        name = self._stripped(member.name)
        if not name and member.kind == "file" and is_license(member.name):
            self._keep_license(member)
        if not name or name == MANIFEST:
            return
        if member.kind == "folder":
            self._folders.add(name)
            return
        if member.kind == "special":
            raise FetchError(f"the member {member.name!r} is a device or a pipe", UNSAFE_HINT)
        path = self._root / name
        if (parent := name.rpartition("/")[0]) not in self._parents:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._parents.add(parent)
        files, links = self._manifest.files, self._manifest.links
        links.pop(name, None)  # as in tar, a later member replaces an earlier one
        if files.pop(name, None):
            path.unlink()
        if member.kind == "symlink":
            if member.target != path.name:  # conda-forge's clang-tools has a link to itself
                links[name] = member.target
        elif member.kind == "file":
            files[name] = _write_member(path, member, self._checkpoint)
        elif (target := self._stripped(member.target)) in files:
            path.hardlink_to(self._root / target)
            files[name] = files[target]
        elif target in links:
            links[name] = links[target]
        else:
            raise FetchError(
                f"the hard link {member.name!r} -> {member.target!r} leads outside the prefix",
                UNSAFE_HINT,
            )

    def _keep_license(self, member: Member) -> None:
        self._license_bytes += member.size
        if self._license_bytes <= _MAX_LICENSE_BYTES:
            text = b""
            for chunk in member.chunks:
                text += chunk
                if len(text) > member.size:
                    raise ValueError(f"{member.name!r} does not match its size")
            self._licenses[member.name] = text

    def finish(self) -> Manifest:
        manifest = self._manifest
        manifest.licenses = self._licenses if self._license_bytes <= _MAX_LICENSE_BYTES else None
        if self._strip and not (manifest.files or manifest.links or self._folders):
            found = ", ".join(map(repr, sorted(self._skipped)[:10])) or "nothing"
            raise FetchError(
                f'strip_prefix "{"/".join(self._strip)}" is not in the archive, which has {found}',
                "set strip_prefix to one of those, or leave it out",
            )
        for name in self._folders:
            (self._root / name).mkdir(parents=True, exist_ok=True)
        make_links(self._root, manifest.links)
        manifest.empty_folders = sorted(self._folders - self._parents)
        return manifest

    def _stripped(self, name: str) -> str:
        """Return the name within the prefix; empty for what lies outside strip_prefix."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if _ABSOLUTE.match(name) or ".." in parts:
            raise FetchError(f"the member {name!r} would land outside the prefix", UNSAFE_HINT)
        depth = len(self._strip)
        if parts[:depth] == self._strip:
            return "/".join(parts[depth:])
        if parts and len(self._skipped) < 100:
            self._skipped.add("/".join(parts[:depth]))
        return ""


class _Limits:
    def __init__(self) -> None:
        self._members = self._bytes = self._name_bytes = 0

    def count(self, member: Member) -> None:
        self._members += 1
        self._bytes += member.size
        self._name_bytes += len((member.name + member.target).encode())  # also: must be UTF-8
        for amount, limit, what in (
            (self._members, MAX_MEMBERS, f"{MAX_MEMBERS} members"),
            (self._bytes, MAX_BYTES, f"{MAX_BYTES >> 30} GiB unpacked"),
            (self._name_bytes, _MAX_NAME_BYTES, f"{_MAX_NAME_BYTES >> 20} MiB of names"),
            (member.name.count("/"), MAX_DEPTH, f"{MAX_DEPTH} nested folders"),
        ):
            if amount > limit:
                raise FetchError(f"the archive is over the limit of {what}", UNSAFE_HINT)


def _write_member(path: Path, member: Member, checkpoint: Callable[[], None]) -> File:
    large = member.size > _LARGE
    if large and member.size > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, f"{member.name} needs {member.size} bytes")
    size = checksum = 0
    mode = 0o777 if member.executable else 0o666
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        if large:  # cheaper for the kernel than growing the file with each write
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, member.size)
        for chunk in member.chunks:
            checkpoint()
            size += len(chunk)
            if size > member.size:
                break
            checksum = crc32(chunk, checksum)
            file.write(chunk)
    if size != member.size or member.crc32 not in (None, checksum):
        raise ValueError(f"{member.name!r} does not match its size or CRC")
    return File(size, checksum, member.executable)
