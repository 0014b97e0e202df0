"""Know that a package is up to date without starting CMake or Ninja."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

_FORMAT = 2


class Stamp(msgspec.Struct, frozen=True):
    """The state in which a package's last good build left things."""

    settings: str
    # Every file that the build read or made, and its signature.
    paths: list[str]
    signatures: list[int]
    # Ninja always has work, as with a custom target or a CONFIGURE_DEPENDS glob.
    volatile: bool
    installed: list[str]
    # Path, its architectures, and whether this package compiled it.
    binaries: list[tuple[str, list[str], bool]]
    seconds: float
    format: int = _FORMAT


_DECODER = msgspec.msgpack.Decoder(Stamp)


def read_stamp(path: Path) -> Stamp | None:
    """None if it is absent or unusable: that only costs a run of Ninja."""
    try:
        stamp = _DECODER.decode(path.read_bytes())
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    return stamp if stamp.format == _FORMAT else None


def write_stamp(path: Path, stamp: Stamp) -> None:
    path.write_bytes(msgspec.msgpack.encode(stamp))


def signature(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116 (the hot loop of a build with nothing to do)
    except OSError:
        return -1
    return status.st_mtime_ns ^ status.st_size ^ (status.st_mode & stat.S_IXUSR) << 48


def backdated_files(stamp: Stamp, stamp_file: Path) -> Iterator[str]:
    """Files that changed after the stamp yet bear an earlier time, as `mv` and `tar` leave them."""
    for path, known in zip(stamp.paths, stamp.signatures, strict=True):
        if signature(path) != known:
            with suppress(OSError):
                if Path(path).stat().st_mtime_ns < stamp_file.stat().st_mtime_ns:
                    yield path


class Signatures(dict[str, int]):
    """Remembers signatures, since packages share most of their headers."""

    def __missing__(self, path: str) -> int:
        self[path] = found = signature(path)
        return found

    def of(self, paths: Iterable[str]) -> list[int]:
        return list(map(self.__getitem__, paths))
