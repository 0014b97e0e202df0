"""Ask Git which files of a source folder may leave the machine."""

import os
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from gpuyard import process
from gpuyard.errors import GpuyardError

_LIST = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


class Checkout:
    """The files in some source folders that Git tracks, or would add."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = list(dict.fromkeys(folder.resolve() for folder in folders))

    def objection(self, path: Path) -> str:
        """Say why a file, link or folder must not be packed. Empty if it may be."""
        real = path.resolve()
        if not any(map(real.is_relative_to, self.folders)):
            return "it leads out of the checkout"
        return "" if real in self._listed else "Git ignores it"

    @cached_property
    def _listed(self) -> set[Path]:
        listed: set[Path] = set()
        for folder in sorted(self.folders):
            if folder not in listed:  # a package may lie elsewhere, or in an ignored folder
                for path in [folder, *_unignored(folder)]:
                    while path not in listed:  # with the folders above it
                        listed.add(path)
                        path = path.parent
        return listed


def _unignored(folder: Path) -> Iterator[Path]:
    for path in (folder / name for name in _names(folder)):
        yield path
        if not path.is_symlink() and (path / ".git").exists():  # Git lists it as one entry
            yield from _unignored(path)


def _names(folder: Path) -> list[str]:
    if not shutil.which("git"):
        if any((each / ".git").exists() for each in [folder, *folder.parents]):
            raise GpuyardError(f"cannot tell which files of {folder} are ignored", "install git")
        return [str(path.relative_to(folder)) for path in folder.rglob("*")]
    # A Git hook sets these for its own repository.
    unset = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    done = process.run(["git", *_LIST], cwd=folder, env=env)
    if done.returncode or not done.stdout:
        # No repository covers the folder. An empty one still applies its .gitignore files.
        with process.temporary_directory() as empty:
            process.run(["git", "init", "--quiet", empty], env=env)
            argv = ["git", f"--git-dir={empty}/.git", "--work-tree=.", *_LIST]
            done = process.run(argv, cwd=folder, env=env)
    if done.returncode:
        raise GpuyardError(
            f"git cannot list the files of {folder}: {done.stderr.strip()}", "repair Git's settings"
        )
    return [name for name in done.stdout.split("\0") if name not in ("", "./")]
