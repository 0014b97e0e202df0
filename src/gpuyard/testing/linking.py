"""Follow what binaries link, as the dynamic loader will when the tests run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpuyard.audit.binary import Binary, is_binary, read_binary
from gpuyard.elf.reader import MAGIC

# The machine's own, even where a toolkit shares its folder with them.
_SYSTEM = (
    "ld-",
    *(f"lib{name}.so" for name in ("c", "m", "dl", "rt", "pthread", "stdc++", "gcc_s")),
)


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


def _find(name: str, folders: Iterable[Path]) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


class Linker:
    def __init__(
        self,
        cell_folder: Path,
        prefix: Path,
        vendor_folders: Sequence[Path],
        driver_libraries: Sequence[str],
        stubbed: Mapping[str, Path] = {},
    ) -> None:
        """`stubbed` has the libraries that may be absent, each with the path it would have."""
        self._stubbed = stubbed
        self._cell_folder = cell_folder
        self._prefix = prefix
        self._vendor_folders = vendor_folders
        self._driver_libraries = driver_libraries
        self._read = cache(read_binary)

    def closure(self, files: Iterable[Path]) -> Closure:
        found = Closure()
        pending = list(filter(is_elf, files))
        while pending:
            if (path := pending.pop()) in found.own:
                continue
            binary = found.own[path] = self._read(path.resolve())
            for name in binary.needed:
                if own := _find(name, [self._prefix / "lib", *self._built_folders(binary)]):
                    pending.append(own)
                elif library := self._vendor_library(name):
                    found.vendor[name] = library
        return found

    def _built_folders(self, binary: Binary) -> list[Path]:
        origin = str(binary.path.parent)
        entries = (
            e.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for e in binary.runpath
        )
        folders = (Path(os.path.normpath(entry)) for entry in entries)
        return [folder for folder in folders if folder.is_relative_to(self._cell_folder)]

    def _vendor_library(self, name: str) -> Path | None:
        system = name.startswith(_SYSTEM) or name in self._driver_libraries
        return None if system else _find(name, self._vendor_folders) or self._stubbed.get(name)

    def by_link_name(self, stem: str) -> dict[str, Path]:
        """Find the vendor's library that -l<stem> would take, by its soname."""
        file = _find(f"lib{stem}.so", self._vendor_folders)
        files = (
            [file] if file else [f for d in self._vendor_folders for f in d.glob(f"lib{stem}.so.*")]
        )
        names = [self._read(file.resolve()).soname or file.name for file in filter(is_elf, files)]
        return {name: path for name in names[:1] if (path := self._vendor_library(name))}

    def indirect(self, files: Iterable[Path], sysroot: Sequence[Path] = ()) -> dict[str, Path]:
        """Find all that `files` load from the vendor's folders, and from an SDK's `sysroot`."""
        found: dict[str, Path] = {}
        pending = [file for file in files if file.name not in self._stubbed or file.exists()]
        while pending:
            for name in self._read(pending.pop().resolve()).needed:
                library = self._vendor_library(name) or _find(name, sysroot)
                if library and name not in found:
                    found[name] = library
                    pending += [library] if library.exists() else []
        return found
