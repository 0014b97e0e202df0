"""Read and write the one file in which a build directory says what its last build left."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from gpuyard.files import write_atomically
from gpuyard.noop import signature

FILE_NAME = "gpuyard-state.json"


class HeldArchs(msgspec.Struct, frozen=True):
    """What the audit found in a binary."""

    path: str
    archs: list[str]
    # Whether it must hold all of the cell's architectures.
    required: bool


class Installation(msgspec.Struct):
    """What a package or a third-party library put into the prefix."""

    # Relative to the prefix.
    installed: list[str] = []
    binaries: list[HeldArchs] = []
    # The signature of every file that its build read or made.
    files: dict[str, int] = {}


class PackageState(Installation):
    # A digest of what it was configured with; empty if it is not configured.
    settings: str = ""
    # What changes a command's output but not the command: compiler versions, search paths.
    environment: str = ""
    # False during a build, after a failed one, and if Ninja always has work.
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


class SignatureCache(dict[str, int]):
    """Remembers signatures, since packages share most of their headers."""

    def __missing__(self, path: str) -> int:
        self[path] = found = signature(path)
        return found

    def match(self, files: Mapping[str, int]) -> bool:
        return list(map(self.__getitem__, files)) == list(files.values())
