"""Keep a cell's prefix equal to what its packages and third-party libraries install.

Only a file whose content differs is replaced, and it gets the current time. CMake by itself gives
a header its source's time, so that an object can seem newer than a header that has changed.
"""

import hashlib
import os
import shutil
import stat
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from gpuyard.builder.staleness import some
from gpuyard.builder.state import DIRECTORY, Installed
from gpuyard.errors import BuildError
from gpuyard.files import file_sha256, listing, remove
from gpuyard.noop import installed_signature


class Prefix:
    def __init__(self, folder: Path, installed: Mapping[str, Installed]) -> None:
        """Take what each owner has installed, which is then kept up to date; remove all else."""
        self.folder = folder
        # Hold it while writing to the prefix by other means.
        self.lock = threading.RLock()
        self._installed = defaultdict(dict, installed)
        self._claims = Counter(name for files in installed.values() for name in files)
        folder.mkdir(exist_ok=True)
        self.remove_unclaimed()

    def install(
        self,
        owner: str,
        files: Mapping[str, str | Path],
        *,
        move: bool = False,
        keep: Iterable[str] = (),
    ) -> None:
        """Make `files`, by name in the prefix, and `keep` all that `owner` has."""
        digests = {name: digest(file) for name, file in files.items()}
        with self.lock:
            own = self._installed[owner]
            self.uninstall(owner, own.keys() - files.keys() - set(keep))
            for name, file in files.items():
                if own.get(name) != (digests[name], self._signature(name)):
                    if self._digest_there(name, own) != digests[name]:
                        self._put(name, Path(file), move)
                    self._claim(owner, name, digests[name])

    def adopt(self, owner: str, names: Iterable[str]) -> None:
        """Record as `owner`'s these files, which it has written into the prefix itself."""
        with self.lock:
            for name in names:
                if content := digest(self.folder / name):
                    self._claim(owner, name, content)
                elif name in self._installed[owner]:
                    self.uninstall(owner, [name])

    def uninstall(self, owner: str, names: Collection[str]) -> None:
        with self.lock:
            for name in list(names):
                del self._installed[owner][name]
                self._claims[name] -= 1
                self._remove(name)

    @contextmanager
    def without(self, owner: str, names: Iterable[str], aside: Path) -> Iterator[None]:
        """Take an owner's files out for a while: a clean build would not find them there."""
        own = self._installed[owner]
        remove(aside)
        aside.mkdir(parents=True)
        with self.lock:
            taken = {name: own.pop(name) for name in names if self._claims[name] == 1}
            self._claims.subtract(taken.keys())
            for name in _covering(taken, entries_below(self.folder)) if taken else ():
                if self._is_inside(name):
                    with suppress(FileNotFoundError, NotADirectoryError):
                        (aside / name).parent.mkdir(parents=True, exist_ok=True)
                        (self.folder / name).rename(aside / name)
                    self._remove(name)
        try:
            yield
        finally:
            with self.lock:
                _merge(aside, self.folder)
                back = taken.keys() - own.keys() - set(entries_below(aside))
                own.update((name, taken[name]) for name in taken if name in back)
                self._claims.update(back)
            remove(aside)

    def unclaimed(self) -> list[str]:
        """List what was written into the prefix by other means than `install`."""
        with self.lock:
            return [name for name in entries_below(self.folder) if not self._claims[name]]

    def remove_unclaimed(self) -> None:
        with self.lock:
            for name in self.unclaimed():
                self._remove(name)

    def damaged(self, owner: str) -> list[str]:
        """List the files of `owner` that are not as it installed them."""
        with self.lock:
            own = self._installed[owner]
            return [name for name in own if self._digest_there(name, own) != own[name][0]]

    def files_of(self, owner: str) -> Installed:
        return self._installed[owner]

    def shared_by(self, owner: str) -> set[str]:
        """List the files of `owner` that another installs too."""
        with self.lock:
            return {name for name in self._installed[owner] if self._claims[name] > 1}

    def owners(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for owner, files in self._installed.items():
            for name in files:
                found[name].append(owner)
        return found

    def require_agreement(self, built: Iterable[str]) -> None:
        """Fail if two owners have different files at one path, or if one of `built` lost a file."""
        owners, clashes = self.owners(), defaultdict(list)
        folders = {name.rpartition("/")[0] for name in owners}
        is_any_in_a_file = any(it in owners for folder in folders for it in _parents(f"{folder}/"))
        for name, them in owners.items():
            first, *others = them
            for other in others:
                if self._installed[other][name][0] != self._installed[first][name][0]:
                    clashes[f"{first} and {other} install different files as"].append(name)
            for parent in _parents(name) if is_any_in_a_file else ():
                for other in owners.get(parent, ()):
                    if self._installed[other][parent][0] != DIRECTORY:
                        clashes[f"{other} installs a file, and {first} a directory, as"] += [parent]
        for owner in () if clashes else built:
            if names := self.damaged(owner):
                clashes[f"another package's build has replaced {owner}'s"] = names
        if clashes:
            raise BuildError(
                "\n       ".join(f"{clash} {some(names)}" for clash, names in clashes.items()),
                "all share one prefix, so install it from one of them, or under another name; "
                "if it has moved from one to the other, build both",
            )

    def resolve(self, name: str, links: Collection[str]) -> str:
        """Follow those of `links` that lead to a directory of the prefix, as lib64 may."""
        if links and any(parent in links for parent in _parents(name)):
            real = (self.folder / name).parent.resolve() / Path(name).name
            with suppress(ValueError):
                return str(real.relative_to(self.folder.resolve()))
        return name

    def _claim(self, owner: str, name: str, content: str) -> None:
        self._claims[name] += name not in self._installed[owner]
        self._installed[owner][name] = content, self._signature(name)

    def _signature(self, name: str) -> int:
        return installed_signature(f"{self.folder}/{name}")

    def _digest_there(self, name: str, own: Installed) -> str:
        content, known = own.get(name, ("", None))
        if known == (now := self._signature(name)):
            return content
        found = digest(self.folder / name) if self._is_inside(name) else ""
        if content and found == content:  # it was only touched, or copied with the checkout
            own[name] = content, now
        return found

    def _is_inside(self, name: str) -> bool:
        """Return whether no link lies between the prefix and a name."""
        parents = (f"{self.folder}/{parent}" for parent in _parents(name))
        return not any(map(os.path.islink, parents))

    def _put(self, name: str, file: Path, move: bool) -> None:
        """Copy or move a file into the prefix, replacing any file or folder at that path."""
        for parent in (f"{self.folder}/{each}" for each in reversed([*_parents(name)])):
            if os.path.islink(parent) or not os.path.isdir(parent):  # noqa: PTH112, PTH114 (hot)
                Path(parent).unlink(missing_ok=True)
                Path(parent).mkdir()
        remove(target := self.folder / name)
        if move:
            file.replace(target)
        elif file.is_dir() and not file.is_symlink():
            target.mkdir()
        else:
            shutil.copy(file, target, follow_symlinks=False)
        os.utime(target, follow_symlinks=False)

    def _remove(self, name: str) -> None:
        """Remove a file that nobody claims, and then the directories that this leaves empty."""
        if self._claims[name] or not self._is_inside(name):
            return
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            os.unlink(f"{self.folder}/{name}")  # noqa: PTH108 (hot)
        while name and not self._claims[name]:
            try:
                os.rmdir(f"{self.folder}/{name}")  # noqa: PTH106 (hot)
            except FileNotFoundError:
                pass
            except OSError:
                return
            name = name.rpartition("/")[0]


def entries_below(folder: Path | str, below: str = "") -> list[str]:
    """List the files, links and empty directories of a tree, by relative name."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted((it.is_dir(follow_symlinks=False), it.name) for it in scan)
    except OSError:
        return []
    names = [below + name for is_folder, name in entries if not is_folder]
    for _, name in entries[len(names) :]:
        names += entries_below(f"{folder}/{name}", f"{below}{name}/")
    return names if entries or not below else [below[:-1]]


def files_below(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in entries_below(folder)}


def digest(path: Path | str) -> str:
    """Hash a file with its mode, or a link. Return nothing if it is missing."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return f"link {hashlib.sha256(bytes(Path(path).readlink())).hexdigest()[:24]}"
        if stat.S_ISDIR(mode):
            return DIRECTORY
        return f"{mode:o} {file_sha256(path)[:24] if stat.S_ISREG(mode) else ''}"
    except OSError:
        return ""


def _parents(name: str) -> Iterator[str]:
    """Yield the directories above a name, the nearest first."""
    while name := name.rpartition("/")[0]:
        yield name


def _covering(names: Collection[str], present: Iterable[str]) -> set[str]:
    """Find the fewest paths that hold `names`, and nothing else of what is `present`."""
    others = {each for name in present if name not in names for each in (name, *_parents(name))}

    @cache
    def highest(folder: str) -> str:
        is_own = folder and folder not in others
        return (highest(folder.rpartition("/")[0]) or folder) if is_own else ""

    return {highest(name.rpartition("/")[0]) or name for name in names} - others


def _merge(source: Path, target: Path) -> None:
    """Move a tree into another. What finds something in its way stays behind."""
    for path in listing(source):
        if not os.path.lexists(there := target / path.name):
            path.rename(there)
        elif all(each.is_dir() and not each.is_symlink() for each in (path, there)):
            _merge(path, there)
            with suppress(OSError):
                path.rmdir()
