"""Keep a cell's prefix equal to what its packages and third-party libraries install.

Only a file whose content differs is replaced, and it gets the current time. CMake by itself
compares times to the second and gives a header its source's time, so that Ninja can take an object
for newer than a header that has changed.

Where two owners install one name, the later one's file stays, whichever is built last.
"""

import filecmp
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuyard.errors import BuildError
from gpuyard.files import remove


class Prefix:
    def __init__(self, folder: Path, installed: Mapping[str, Iterable[str]]) -> None:
        """Take what each owner has installed, in order, and remove every other file."""
        self.folder = folder
        self._rank = {owner: rank for rank, owner in enumerate(installed)}
        self._installed: defaultdict[str, set[str]] = defaultdict(set)
        self._owners: dict[str, list[str]] = {}  # by name, in order
        # Only these have shown in this build that they still install what they did.
        self._confirmed: set[str] = set()
        self._lock = threading.RLock()
        for owner, names in installed.items():
            self._claim(owner, names)
        folder.mkdir(exist_ok=True)
        self._remove_unowned(files_below(folder))

    def confirm(self, owner: str) -> None:
        self._confirmed.add(owner)

    def install(self, owner: str, files: Mapping[str, Path], *, move: bool = False) -> bool:
        """Make `files`, by name in the prefix, all that `owner` has. Return whether any changed."""
        with self._lock:
            self.uninstall(owner, dropped := self._installed[owner] - files.keys())
            self._claim(owner, files)
            self.confirm(owner)
            changed = False
            for name, file in files.items():
                later = self._owners[name][self._owners[name].index(owner) + 1 :]
                if self._confirmed.isdisjoint(later):
                    changed |= self._put(name, file, move)
        return changed or bool(dropped)

    def uninstall(self, owner: str, names: Collection[str]) -> None:
        with self._lock:
            for name in names:
                self._installed[owner].remove(name)
                self._owners[name].remove(owner)
            self._remove_unowned(names)

    def overridden(self, owner: str) -> list[str]:
        """List the names of `owner` that a later owner installs too."""
        with self._lock:
            return sorted(n for n in self._installed[owner] if self._owners[n][-1] != owner)

    def owners(self) -> dict[str, list[str]]:
        return {name: owners for name, owners in self._owners.items() if owners}

    def resolve(self, name: str, links: Collection[str]) -> str:
        """Follow those of `links` that lead to a directory of the prefix, as lib64 may."""
        if any(str(parent) in links for parent in Path(name).parents):
            real = (self.folder / name).parent.resolve() / Path(name).name
            with suppress(ValueError):
                return str(real.relative_to(self.folder.resolve()))
        return name

    def _claim(self, owner: str, names: Iterable[str]) -> None:
        for name in set(names) - self._installed[owner]:
            self._installed[owner].add(name)
            owners = [*self._owners.get(name, []), owner]
            self._owners[name] = sorted(owners, key=lambda each: (self._rank.get(each, -1), each))

    def _put(self, name: str, file: Path, move: bool) -> bool:
        """Whatever is in the way goes. If it is still wanted, its owner will notice."""
        for parent in (self.folder / each for each in reversed(Path(name).parents[:-1])):
            if parent.is_symlink() or parent.is_file():
                parent.unlink()
            parent.mkdir(exist_ok=True)
        if _same(file, target := self.folder / name):
            return False
        remove(target)
        if move:
            file.replace(target)
        else:
            shutil.copy(file, target, follow_symlinks=False)
        os.utime(target, follow_symlinks=False)
        return True

    def _remove_unowned(self, names: Iterable[str]) -> None:
        for name in (name for name in names if not self._owners.get(name)):
            path = self.folder / name
            # Another owner may since have put a directory here, or a symlink above.
            if path.parent.resolve() == self.folder.resolve() / Path(name).parent:
                with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                    path.unlink()
            with suppress(OSError):  # stops at the first directory that is not empty
                for parent in Path(name).parents[:-1]:
                    (self.folder / parent).rmdir()


def check_overlaps(owners: Mapping[str, list[str]]) -> list[str]:
    """Return a warning for each pair of owners that install the same names."""
    shared = defaultdict(list)
    for name in sorted(owners):
        for loser in owners[name][:-1]:
            shared[loser, owners[name][-1]].append(name)
        parent = name
        while parent := parent.rpartition("/")[0]:
            if parent in owners:
                raise BuildError(
                    f"{owners[parent][-1]} installs {parent} as a file or symlink, "
                    f"and {owners[name][-1]} as a directory ({name})",
                    "all share one prefix, so give one of the two another name",
                )
    return [
        f"{loser} and {winner} both install {_some(names)}; the prefix has that of {winner}"
        for (loser, winner), names in shared.items()
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def files_below(folder: Path) -> dict[str, Path]:
    """List the files and symlinks in a tree, by relative name."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    return {str(path).removeprefix(f"{folder}/"): path for path in paths}


def _same(new: Path, old: Path) -> bool:
    if not os.path.lexists(old) or new.lstat().st_mode != old.lstat().st_mode:
        return False
    if new.is_symlink():
        return new.readlink() == old.readlink()
    filecmp.clear_cache()  # it goes by size and time
    return filecmp.cmp(new, old, shallow=False)
