"""Keep a cell's prefix equal to what its packages install.

CMake installs into a staging folder, and only files whose content differs move on. Left to
itself it compares times to the second, and gives a header its source's time, so that Ninja can
take an object for newer than a header that has changed.
"""

import filecmp
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuyard.builder.context import CellContext
from gpuyard.toolchain.programs import cmake_program

_MANIFEST = "gpuyard-installed.json"


def install(context: CellContext, build_folder: Path, log: Path) -> bool:
    """Whether anything in the prefix changed."""
    prefix, staging = context.prefix, build_folder / "gpuyard-staging"
    shutil.rmtree(staging, ignore_errors=True)
    argv: list[str | Path] = [cmake_program(), "--install", build_folder, "--prefix", prefix]
    context.run(f"installing {build_folder.name}", argv, log=log, env={"DESTDIR": str(staging)})

    staged = {Path("/", file.relative_to(staging)): file for file in _files(staging)}
    for outside in [path for path in staged if not path.is_relative_to(prefix)]:
        context.reporter.warn(f"{build_folder.name}: {outside} is outside the prefix: left out")
        del staged[outside]
    dropped = set(installed_files(build_folder, prefix)) - set(staged)
    _remove(dropped)
    names = sorted(str(path.relative_to(prefix)) for path in staged)
    (build_folder / _MANIFEST).write_text(json.dumps(names))
    changed = [path for path, file in staged.items() if not _same(file, path)]
    for path in changed:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.utime(staged[path], follow_symlinks=False)
        staged[path].replace(path)
    shutil.rmtree(staging, ignore_errors=True)
    return bool(dropped or changed)


def installed_files(build_folder: Path, prefix: Path) -> list[Path]:
    manifest = build_folder / _MANIFEST
    names = json.loads(manifest.read_text() or "[]") if manifest.exists() else []
    return [prefix / name for name in names]


def remove_package(build_folder: Path, prefix: Path) -> None:
    """Take a package that has left the config out of the cell."""
    _remove(installed_files(build_folder, prefix))
    shutil.rmtree(build_folder)


def _files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def _same(new: Path, old: Path) -> bool:
    if not os.path.lexists(old) or new.lstat().st_mode != old.lstat().st_mode:
        return False
    if new.is_symlink():
        return new.readlink() == old.readlink()
    return filecmp.cmp(new, old, shallow=False)


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
