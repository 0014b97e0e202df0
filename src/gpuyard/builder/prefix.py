"""Keep a cell's prefix equal to what its packages and third-party libraries install.

Only a file whose content differs is replaced, and it gets the current time. CMake by itself
compares times to the second and gives a header its source's time, so that Ninja can take an object
for newer than a header that has changed.
"""

import filecmp
import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuyard.files import remove


class Prefix:
    def __init__(self, folder: Path, installed: Mapping[str, Iterable[str]]) -> None:
        """Take what each owner has installed, and remove every other file."""
        self.folder = folder
        self._installed = {owner: set(names) for owner, names in installed.items()}
        self._lock = threading.Lock()
        folder.mkdir(exist_ok=True)
        self._remove_unowned(files_below(folder))

    def install(self, owner: str, files: Mapping[str, Path], *, move: bool = False) -> bool:
        """Make `files`, by name in the prefix, all that `owner` has. Return whether any changed."""
        with self._lock:
            dropped = self._installed.get(owner, set()) - files.keys()
            self._installed[owner] = set(files)
            self._remove_unowned(dropped)
            changed = [name for name, file in files.items() if not _same(file, self.folder / name)]
            for name in changed:
                target = self.folder / name
                target.parent.mkdir(parents=True, exist_ok=True)
                remove(target)
                if move:
                    files[name].replace(target)
                else:
                    shutil.copy(files[name], target, follow_symlinks=False)
                os.utime(target, follow_symlinks=False)
        return bool(dropped or changed)

    def _remove_unowned(self, names: Iterable[str]) -> None:
        for name in set(names).difference(*self._installed.values()):
            (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # stops at the first directory that is not empty
                for parent in Path(name).parents[:-1]:
                    (self.folder / parent).rmdir()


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
