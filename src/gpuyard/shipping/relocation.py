"""Make the files of a tree find each other from wherever the tree is put."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuyard import process
from gpuyard.elf.reader import Linkage
from gpuyard.errors import BuildError
from gpuyard.store.manifest import walk

_ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})")
# By suffix: how a file of that kind names its own directory.
_OWN_DIRECTORY = {".cmake": b"${CMAKE_CURRENT_LIST_DIR}", ".pc": b"${pcfiledir}"}


def programs_folder() -> str:
    """Return the directory of the programs that came with gpuyard's dependencies."""
    return sysconfig.get_path("scripts")


def patchelf(*arguments: str | Path) -> str:
    path = os.pathsep.join([programs_folder(), *os.get_exec_path()])
    done = process.run([shutil.which("patchelf", path=path) or "patchelf", *arguments])
    if done.returncode:
        raise BuildError(
            f"patchelf failed on {Path(arguments[-1]).name}: {done.stderr.strip()}",
            "check the free disk space, and that the file is not damaged",
        )
    return done.stdout.strip()


def origin_path(binary: Path, folder: Path) -> str:
    return f"$ORIGIN/{os.path.relpath(folder, binary.parent)}".removesuffix("/.")


def relative_runpath(binary: Path, linkage: Linkage, prefix: Path, tree: Path) -> list[str]:
    """Keep the entries that hold anywhere. One in `prefix` moves to the same place in `tree`."""
    entries = []
    for entry in linkage.runpath:
        if _ORIGIN.match(entry):
            entries.append(entry)
        elif Path(entry).is_relative_to(prefix):
            entries.append(origin_path(binary, tree / Path(entry).relative_to(prefix)))
    return entries


def searched_folders(binary: Path, runpath: Iterable[str]) -> list[Path]:
    expanded = (_ORIGIN.sub(lambda _: str(binary.parent), entry) for entry in runpath)
    return [Path(os.path.normpath(entry)) for entry in expanded]


def set_runpath(binary: Path, linkage: Linkage, entries: Sequence[str]) -> None:
    if (unique := tuple(dict.fromkeys(entries))) != linkage.runpath:
        binary.chmod(binary.stat().st_mode | 0o200)
        # Unlike --remove-rpath, this overwrites the old text.
        patchelf("--set-rpath", ":".join(unique or ["$ORIGIN"]), binary)


def unpin_needed(binary: Path, linkage: Linkage) -> list[str]:
    """Return the libraries' names. One that has no soname was recorded by its path."""
    for path in (name for name in linkage.needed if "/" in name):
        patchelf("--replace-needed", path, Path(path).name, binary)
    return [Path(name).name for name in linkage.needed]


def relocate_text_and_links(tree: Path, prefix: Path) -> None:
    """Replace the prefix's path in CMake configs, pkg-config files and symlinks."""
    mention = re.compile(re.escape(os.fsencode(prefix)) + rb"(?![\w.-])")
    for name, entry in walk(tree):
        path = tree / name
        if entry.is_symlink() and (target := path.readlink()).is_relative_to(prefix):
            path.unlink()
            path.symlink_to(os.path.relpath(tree / target.relative_to(prefix), path.parent))
        elif entry.is_file(follow_symlinks=False) and path.suffix in _OWN_DIRECTORY:
            top = b"%s/%s" % (
                _OWN_DIRECTORY[path.suffix],
                os.fsencode(os.path.relpath(tree, path.parent)),
            )
            path.write_bytes(mention.sub(top, path.read_bytes()))
