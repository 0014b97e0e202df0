"""The libraries of the machine that a config names, in its [external] tables."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gpuyard import vendors
from gpuyard.errors import ConfigError, ToolchainError
from gpuyard.model.config import FILE_NAME, Config, ExternalTable, PackageTable, RecipeTable
from gpuyard.model.libraries import known_libraries
from gpuyard.model.paths import user_path

_NAME = re.compile(r"[a-z0-9][a-z0-9_+-]{0,99}")
_MOST_FILES = 500_000


@dataclass(frozen=True)
class External:
    name: str
    path: Path
    digest: str  # of its path, and of the names, sizes and times of its files
    # Whether `libs` names it. Otherwise builds may read it, but are not pointed at it.
    is_searched: bool

    def __str__(self) -> str:
        return f"external {self.name} {self.digest}"


def check_external(name: str, table: ExternalTable) -> None:
    if not _NAME.fullmatch(name):
        raise ConfigError("`libs` cannot name this", "use small letters, digits and _ + -")
    library = known_libraries().get(name)
    if name in vendors.NAMES or (library and library.component):
        raise ConfigError(
            "this is the name of a toolkit, or of a part of one",
            "for an installed toolkit, set `root` in the backend's table",
        )
    if bool(table.path) == bool(table.env):
        raise ConfigError("it needs one of `path` and `env`", 'write, say, path = "/opt/openmpi"')
    if "\0" in table.path or not re.fullmatch(r"\w*", table.env, re.ASCII):
        raise ConfigError("this names no folder or variable", 'write, say, env = "MPI_HOME"')


def external_tables(config: Config, libs: Collection[str]) -> dict[str, ExternalTable]:
    """Return those in a backend's `libs`, and those that no `libs` names, which serve them all."""
    tables: list[PackageTable | RecipeTable] = [*config.package.values()]
    tables += config.third_party.values()
    written = [lib for table in tables for lib in table.libs]
    written += [lib for table in tables for layer in table.backend.values() for lib in layer.libs]
    in_any_libs = {lib.lower().partition("/")[0] for lib in written}
    others = in_any_libs.difference(libs)
    return {name: table for name, table in config.external.items() if name not in others}


def find_externals(
    config: Config, root: Path, libs: Collection[str], own: Collection[Path]
) -> list[External]:
    """Find a backend's externals. The folders in `own` never count as part of one."""
    found = []
    for name, table in external_tables(config, libs).items():
        written = table.path or os.environ.get(table.env, "")
        path = Path(os.path.normpath(root / user_path(written)))
        if written and path.is_dir():
            found.append(External(name, path, _digest(name, path, own), name in libs))
        elif name in libs:
            raise ToolchainError(
                f"[external.{name}]: "
                + (f"{path} is not a folder" if written else f"${table.env} is not set"),
                f"set {table.env} to the folder that holds its include/ and lib/"
                if table.env
                else f"install it there, or correct `path` in {FILE_NAME}",
            )
    return found


def holds_c_library(prefix: Path) -> bool:
    """Check whether a prefix is the whole system's, such as /usr."""
    return (prefix / "include/stdio.h").exists()


def _digest(name: str, path: Path, own: Collection[Path]) -> str:
    real = path.resolve()
    if holds_c_library(real):  # all of it would take seconds
        libraries = ("lib*/lib*.*", "lib/*-linux-gnu/lib*.*")
        found = (str(file) for pattern in libraries for file in real.glob(pattern))
        files: Iterator[str] = chain(_files(real / "include", own), found)
    else:
        files = _files(real, own)
    listing = []
    for count, file in enumerate(files):
        if count > _MOST_FILES:
            raise ToolchainError(
                f"[external.{name}]: {path} holds over {_MOST_FILES:,} files",
                "name the folder of the library itself",
            )
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 (hot)
            listing.append((file, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii((str(path), sorted(listing))).encode()).hexdigest()[:16]


def _files(top: Path, own: Collection[Path]) -> Iterator[str]:
    skipped = set(map(str, own))
    for parent, folders, names in os.walk(top):
        folders[:] = [
            name
            for name in folders
            if name not in (".git", "__pycache__") and f"{parent}/{name}" not in skipped
        ]
        yield from (f"{parent}/{name}" for name in names)
