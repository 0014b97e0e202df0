"""Find the binaries that tests load, and the SDKs' libraries that those link."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpuyard.audit.binary import Binary, is_binary, read_binary
from gpuyard.elf.reader import MAGIC
from gpuyard.toolchain.loading import SdkLibraries, find_in, walk


@dataclass
class Closure:
    """Binaries that were built here, and by soname the vendor's libraries that they link."""

    own: dict[Path, Binary] = field(default_factory=dict)
    vendor: dict[str, Path] = field(default_factory=dict)


def is_elf(path: Path) -> bool:
    if not is_binary(path):
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


class Linker:
    def __init__(self, cell_folder: Path, prefix: Path, libraries: SdkLibraries) -> None:
        self._cell_folder = cell_folder
        self._prefix = prefix
        self._libraries = libraries
        self._read = cache(read_binary)

    def closure(self, files: Iterable[Path]) -> Closure:
        """Find what `files` load of the cell's own binaries, and what those link of the SDKs."""
        found = Closure()

        def own_libraries(path: Path) -> Iterator[Path]:
            binary = found.own[path] = self._read(path.resolve())
            for name in binary.needed:
                if own := find_in([self._prefix / "lib", *self._built_folders(binary)], name):
                    yield own
                elif library := self._libraries.find(name):
                    found.vendor[name] = library

        walk(filter(is_elf, files), own_libraries)
        return found

    def _built_folders(self, binary: Binary) -> list[Path]:
        origin = str(binary.path.parent)
        entries = (
            e.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for e in binary.runpath
        )
        folders = (Path(os.path.normpath(entry)) for entry in entries)
        return [folder for folder in folders if folder.is_relative_to(self._cell_folder)]
