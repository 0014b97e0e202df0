"""List source directories, without what editors, Git and builds keep in them."""

import os
from collections.abc import Iterator
from contextlib import suppress

# A directory that holds one of these is an environment, a cache or a cell, and holds no source.
_NO_SOURCE = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".lock"))
# One that holds one of these was made by a tool, though perhaps among the sources.
_MARKS = _NO_SOURCE - {".lock"} | {"CMakeCache.txt", "meson-private"}
# Those that gpuyard writes, beside gpuyard.toml.
_OUTPUTS = ("build", "dist", "compile_commands.json", "conan.lock")
_CONFIG = "gpuyard.toml"


def names_in(folder: str) -> str:
    """Return the names in a directory, joined by slashes. A link's includes where it leads."""
    return "/".join(sorted(map(_name, _entries(folder))))


def walk(top: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Yield each directory of a tree with its entries. Links are not followed."""
    entries = _entries(top)
    yield top, entries
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and not _is_generated(entry.path):
            yield from walk(entry.path)


def every_folder(top: str, but: str) -> Iterator[str]:
    """Yield the directories that could hold a source, those that `walk` passes over included."""
    for folder, below, files in os.walk(top):
        if folder != top and (folder == but or not _NO_SOURCE.isdisjoint([*below, *files])):
            below.clear()
        else:
            below[:] = [name for name in below if name != ".git"]
            yield folder


def is_output(path: str) -> bool:
    parent, _, name = path.rpartition("/")
    return name in _OUTPUTS and os.path.lexists(f"{parent}/{_CONFIG}")


def is_passed_over(folder: str) -> bool:
    return _is_litter(folder.rpartition("/")[2]) or is_output(folder) or _is_generated(folder)


def files_in(top: str) -> list[str]:
    return [entry.path for _, entries in walk(top) for entry in entries if not entry.is_dir()]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as scan:
        entries = [entry for entry in scan if not _is_litter(entry.name)]
        is_checkout = any(entry.name == _CONFIG for entry in entries)
        return [entry for entry in entries if not (is_checkout and entry.name in _OUTPUTS)]
    return []


def _name(entry: os.DirEntry[str]) -> str:
    with suppress(OSError):
        if entry.is_symlink():
            return f"{entry.name} -> {os.readlink(entry)}".replace("/", "\\")  # noqa: PTH115
    return entry.name


def _is_litter(name: str) -> bool:
    return name.startswith((".", "#")) or name.endswith("~") or name == "__pycache__"


def _is_generated(folder: str) -> bool:
    with suppress(OSError):
        return not _MARKS.isdisjoint(os.listdir(folder))  # noqa: PTH208
    return False
