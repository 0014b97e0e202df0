"""List source directories, without what editors, Git and builds keep in them."""

import os
from collections.abc import Iterator
from contextlib import suppress

# A directory that holds one of these was made by a tool.
_MARKS = frozenset(("CMakeCache.txt", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "meson-private"))
# Those that gpuyard writes, beside gpuyard.toml.
_OUTPUTS = ("build", "dist", "compile_commands.json", "conan.lock")
_CONFIG = "gpuyard.toml"


def names_in(folder: str) -> str:
    """Return the names in a directory, joined by slashes."""
    return "/".join(sorted(entry.name for entry in _entries(folder)))


def walk(top: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Yield each directory of a tree with its entries. Links are not followed."""
    entries = _entries(top)
    yield top, entries
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and not _is_generated(entry.path):
            yield from walk(entry.path)


def files_in(top: str) -> list[str]:
    return [entry.path for _, entries in walk(top) for entry in entries if not entry.is_dir()]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as scan:
        entries = [entry for entry in scan if not _is_litter(entry.name)]
        is_checkout = any(entry.name == _CONFIG for entry in entries)
        return [entry for entry in entries if not (is_checkout and entry.name in _OUTPUTS)]
    return []


def _is_litter(name: str) -> bool:
    return name.startswith((".", "#")) or name.endswith("~") or name == "__pycache__"


def _is_generated(folder: str) -> bool:
    with suppress(OSError):
        return not _MARKS.isdisjoint(os.listdir(folder))  # noqa: PTH208
    return False
