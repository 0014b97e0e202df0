"""Configure a package in a new directory, and move in the objects that are provably current.

An object is current if the toolchain is the same, no file that it was compiled from has changed,
and neither those files nor its command name a file that has. The build system compares commands.
"""

import filecmp
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuyard.builder.staleness import Changes
from gpuyard.builder.state import Snapshot
from gpuyard.files import remove
from gpuyard.systems.protocol import BuildSystem, Object

# What a compiler may write beside an object, in place of its ".o".
_COMPANIONS = (".gcno", ".dwo", ".su", ".json")
_NAME_IN_SOURCE = re.compile(rb'["</]([^"<>/\\\n]++)(?=[">\\])')
# A source that has one of these may read a file whose name a macro puts together.
_COMPUTED_NAME = re.compile(rb"""incbin|INCBIN|\.include\s|__has_include\s*\(\s*[^<"\s]""")
_ANY_FILE = "/"  # among names, where no real one has a slash
_NAME_IN_COMMAND = re.compile(r"""[\s/=@,"']([^\s/=@,"'\\]++)(?!/)""")


class CleanStart:
    def __init__(
        self, system: BuildSystem, folder: Path, previous: Path, sources: Iterable[Path]
    ) -> None:
        """The old directory waits at `previous` until the new one is configured."""
        self._own = tuple(f"{top}/" for top in sources)
        self._system, self._folder, self._previous = system, folder, previous
        self._objects: list[Object] = []

    def recover(self) -> None:
        """Take back the old directory, if configuring a new one failed or was killed."""
        if self._previous.is_dir():
            remove(self._folder)
            self._folder.parent.mkdir(exist_ok=True)
            self._previous.rename(self._folder)

    def empty_folder(self, changes: Changes) -> None:
        if changes.same_toolchain and self._folder.is_dir():
            self._objects = self._system.objects()
            self._previous.parent.mkdir(parents=True, exist_ok=True)
            self._folder.rename(self._previous)
        remove(self._folder)
        self._folder.mkdir(parents=True)

    def keep_objects(self, changes: Changes, snapshot: Snapshot) -> None:
        """Call once the new directory is configured."""
        if self._objects:
            inputs = {path for each in self._objects for path in each.inputs}
            generated = {path for path in inputs if path.startswith(f"{self._folder}/")}
            same = set(filter(self._is_as_before, generated))
            modified = set(map(os.path.normpath, changes.modified | (generated - same)))
            # No dependency file lists these, yet they may hide a header, or be asked for.
            unlisted = modified.difference(map(os.path.normpath, inputs))
            names = _base_names([*changes.came_or_went, *self._new_or_gone(), *unlisted])
            names |= {_ANY_FILE} if names else set()
            doubted = {
                path
                for path in inputs
                if os.path.normpath(path) in modified or not names.isdisjoint(self._names(path))
            }
            current = [
                each.path
                for each in self._objects
                if each.path in snapshot.untracked
                and each.path not in modified
                and doubted.isdisjoint(each.inputs)
                and names.isdisjoint(_NAME_IN_COMMAND.findall(each.command))
            ]
            companions = [path[:-2] + suffix for path in current for suffix in _COMPANIONS]
            # Equal generated files keep their times, by which the build system judges objects.
            kept = [it.removeprefix(f"{self._folder}/") for it in (*current, *companions, *same)]
            _move([*kept, *self._system.OBJECT_RECORDS], self._previous, self._folder)
        remove(self._previous)

    def _names(self, path: str) -> set[str]:
        """Return a file's own name, and every word in it that could be another file's."""
        names = {path.rpartition("/")[2]}
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123 (hot)
            text = file.read()
            # A library's header can do without a file only if it asks first.
            if path.startswith(self._own) or b"has_include" in text or b"HAS_INCLUDE" in text:
                names.update(map(os.fsdecode, set(_NAME_IN_SOURCE.findall(text))))
            if path.startswith(self._own) and _COMPUTED_NAME.search(text):
                names.add(_ANY_FILE)
        return names

    def _is_as_before(self, path: str) -> bool:
        old = self._previous / path.removeprefix(f"{self._folder}/")
        filecmp.clear_cache()  # it goes by size and time
        return old.is_file() and Path(path).is_file() and filecmp.cmp(old, path, shallow=False)

    def _new_or_gone(self) -> set[str]:
        """List the files that only one of the two directories has, or will have."""
        old, new = (set(_files(top)) for top in (self._previous, self._folder))
        outputs = {path.removeprefix(f"{self._folder}/") for path in self._system.outputs()}
        return old ^ (new | {name for name in outputs if "CMakeFiles/" not in name})


def _base_names(paths: Iterable[str]) -> set[str]:
    """Return the last part of each path, and the names below those that are directories."""
    names = set()
    for path in paths:
        names.add(path.rpartition("/")[2])
        if path.startswith("/"):
            names.update(name for _, _, files in os.walk(path) for name in files)
    return names


def _files(top: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(top):
        below = f"{parent}/".removeprefix(f"{top}/")
        folders[:] = [name for name in folders if name not in ("CMakeFiles", ".cmake", ".git")]
        yield from (below + name for name in files)


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    make_folder = cache(os.makedirs)
    for name in names:
        if os.path.lexists(f"{source}/{name}") and not name.startswith("/"):
            make_folder(f"{target}/{name}".rpartition("/")[0], exist_ok=True)
            os.replace(f"{source}/{name}", f"{target}/{name}")  # noqa: PTH105 (hot)
