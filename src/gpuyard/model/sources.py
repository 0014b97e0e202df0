"""The pins of what the packages' build systems download."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gpuyard.model.rows import FORMAT, Row, RowFile
from gpuyard.model.tomlfile import read_toml


@dataclass(frozen=True)
class Request:
    """A download, as the project declares it."""

    name: str = field(compare=False)
    urls: tuple[str, ...]
    git: str = ""
    ref: str = ""
    submodules: tuple[str, ...] = ()
    recursive: bool = False
    clone: str = field(default="", compare=False)  # where the build system has cloned it
    file: str = ""


class SourcePin(Row, frozen=True):
    """An archive at `urls`, or a Git commit, with the `sha256` of the store's archive of it."""

    used_by: tuple[str, ...] = ()  # each is BACKEND/PACKAGE
    git: str = ""  # the repository. `version` is the tag, branch or commit that the project names
    commit: str = ""
    is_tag: bool = False
    submodules: tuple[str, ...] = (".",)
    recursive: bool = True
    file: str = ""  # where in the build directory file(DOWNLOAD) puts it

    @property
    def origin(self) -> tuple[object, ...]:
        """What the project asks for. Pinning it again may find other content."""
        if self.git:
            return self.git, self.version, self.submodules, self.recursive
        return self.urls, self.file

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.sha256) or self.path:
            raise ValueError("a source needs a sha256 of 64 hexadecimal digits, and takes no path")
        if self.git and not re.fullmatch("[0-9a-f]{40}", self.commit):
            raise ValueError("a Git source needs a commit of 40 hexadecimal digits")
        if self.file.startswith("/") or ".." in PurePosixPath(self.file).parts:
            raise ValueError("a source's file must be inside the build directory")


class LockFile(RowFile, frozen=True):
    source: tuple[SourcePin, ...] = ()


def read_lock(path: Path) -> LockFile:
    return read_toml(path, LockFile, format=FORMAT) if path.is_file() else LockFile(FORMAT)
