"""Copy Conan packages into a cell's prefix, and take them out again."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuyard.builder.conan.messages import Binary
from gpuyard.errors import BuildError

_CONAN_FILES = ("conaninfo.txt", "conanmanifest.txt")


def contents(binary: Binary) -> dict[str, Path]:
    """A package's files and links, by their place in the prefix."""
    root = Path(binary.folder)
    places = {}
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root)
        if str(name) in _CONAN_FILES or (path.is_dir() and not path.is_symlink()):
            continue
        if name.parts[0] == "licenses":  # every package has this folder
            name = Path("share/licenses", binary.name, *name.parts[1:])
        places[str(name)] = path
    return places


def refuse_overlap(files: Mapping[str, Iterable[str]]) -> None:
    owners: dict[str, str] = {}
    for package, names in files.items():
        for name in names:
            if owners.setdefault(name, package) != package:
                raise BuildError(
                    f"the recipes {owners[name]} and {package} both install {name}",
                    "all share one prefix, so leave the file out of one recipe's package()",
                )


def copy_in(prefix: Path, files: Mapping[str, Path]) -> None:
    """The copies are new to Ninja, even when they come from an older package."""
    for name, source in files.items():
        target = prefix / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(source, target, follow_symlinks=False)


def take_out(prefix: Path, names: Iterable[str]) -> None:
    for name in names:
        (prefix / name).unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first folder that is not empty
            for folder in Path(name).parents[:-1]:
                (prefix / folder).rmdir()


def signatures(prefix: Path, names: Iterable[str]) -> list[int]:
    found = []
    for name in names:
        try:
            status = os.lstat(f"{prefix}/{name}")
            found.append(status.st_mtime_ns ^ status.st_size)
        except OSError:
            found.append(-1)
    return found
