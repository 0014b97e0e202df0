"""Read and write the one file in which a build directory says what its last build left."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from gpuyard.files import write_atomically
from gpuyard.noop import signature

FILE_NAME = "gpuyard-state.json"
UNKNOWN = -2  # as a signature, it matches no file


class HeldArchs(msgspec.Struct, frozen=True):
    """What the audit found in a binary."""

    path: str
    archs: list[str]
    # Whether it must hold all of the cell's architectures.
    required: bool
    # Whether it is device code alone, such as a cubin.
    bare: bool
    # The architectures that have code, or will once it is linked: in the file, and in each kind of
    # fat binary, with their number.
    provided: list[str]
    fat_binaries: list[tuple[list[str], int]]
    # See `audit.binary.Binary`.
    embedded: list[str]
    intermediate: list[str]
    unreadable: list[str]


class Installation(msgspec.Struct):
    """What a package or a third-party library put into the prefix."""

    # Relative to the prefix.
    installed: list[str] = []
    binaries: list[HeldArchs] = []
    # The signature of every file that its build read or made.
    files: dict[str, int] = {}


class Configuration(msgspec.Struct):
    """What a run of CMake depended on."""

    # The signature of each file that it read.
    files: dict[str, int] = {}
    # Each glob or path that it looked for, with a digest of what it found.
    searches: dict[str, str] = {}
    # The environment variables that the project's files name.
    variables: list[str] = []
    # The source directory of each ExternalProject, by name.
    sub_builds: dict[str, str] = {}
    downloads: bool = False
    targets: list[str] = []


class PackageState(Installation):
    # A digest of the directory's path.
    place: str = ""
    # Those of `installed` for which the prefix has another package's file.
    overridden: list[str] = []
    # A digest of what it was configured with; empty if it is not configured.
    settings: str = ""
    configuration: Configuration = msgspec.field(default_factory=Configuration)
    # The files that configuring wrote, each with its digest, time and signature.
    generated: dict[str, tuple[str, int, int]] = {}
    # When a run of CMake began that has not succeeded yet; otherwise 0.
    configuring: int = 0
    # A digest of what changes a command's output but not the command: compilers, search paths.
    environment: str = ""
    # When `files` and `headers` were listed, and whether Ninja has been started since.
    checkpoint: int = 0
    running: bool = False
    # The files on the include path that have the name of one that was opened or asked for.
    headers: list[str] = []
    # Those of `files` that were not compiled or linked with.
    only_watched: list[str] = []
    # False during a build, after a failed one, and if there is always something to run.
    settled: bool = False
    # Of the last build that had work to do.
    seconds: float = 0


class LibraryState(Installation):
    version: str = ""
    note: str = ""


class ThirdPartyState(msgspec.Struct):
    # A digest of the recipes, their settings and the toolchain.
    inputs: str = ""
    roots: list[str] = []
    libraries: dict[str, LibraryState] = {}


State = TypeVar("State", PackageState, ThirdPartyState)


def read_state(folder: Path, kind: type[State]) -> State:
    """Return an empty state, which means "build again", if it is missing, damaged or foreign."""
    try:
        fields = json.loads((folder / FILE_NAME).read_bytes())
        state = msgspec.convert(fields, kind)
    except (OSError, ValueError, msgspec.ValidationError):
        return kind()
    return state if fields.keys() == set(kind.__struct_fields__) else kind()


def write_state(folder: Path, state: PackageState | ThirdPartyState) -> None:
    # Not msgspec's encoder, which refuses file names that are not UTF-8.
    write_atomically(folder / FILE_NAME, json.dumps(msgspec.to_builtins(state)))


def file_time(folder: Path) -> int:
    """Return the time by the file system's clock, which is coarse, and may be a server's."""
    os.utime(folder)
    return folder.stat().st_mtime_ns


class SignatureCache(dict[str, int]):
    """Remembers signatures, since packages share most of their headers."""

    def __missing__(self, path: str) -> int:
        self[path] = found = signature(path)
        return found

    def match(self, files: Mapping[str, int]) -> bool:
        return list(map(self.__getitem__, files)) == list(files.values())
