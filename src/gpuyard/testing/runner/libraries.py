"""Where the vendor's libraries lie on this machine, and which files the tests really loaded."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import ConfigError, RunError
from gpuyard.events import Reporter
from gpuyard.testing.runner import sanitizer
from gpuyard.testing.runner.plan import Plan

_INITIALIZED = re.compile(rb"calling init: (/.*)")


@dataclass(frozen=True)
class SearchPaths:
    libraries: Sequence[str]
    python: Sequence[str]


class GivenFolders:
    """The files and folders, by name, anywhere under the folders of `--libs`."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.paths: dict[str, Path] = {}
        for folder in folders:
            if not folder.is_dir():
                raise ConfigError(f"--libs: {folder} is not a folder", "name one that exists")
            for parent, subfolders, files in os.walk(folder.resolve()):
                subfolders[:] = sorted(set(subfolders) - {"stubs", "__pycache__"})
                packages = [
                    name for name in subfolders if Path(parent, name, "__init__.py").exists()
                ]
                for name in (*files, *packages):
                    self.paths.setdefault(name, Path(parent, name))


def inherited(variable: str) -> list[str]:
    """A stub of the driver's library would hide the real one, so its folder is left out."""
    folders = filter(None, os.environ.get(variable, "").split(os.pathsep))
    return [str(Path(folder).absolute()) for folder in folders if Path(folder).name != "stubs"]


def locate(plan: Plan, given: GivenFolders, reporter: Reporter) -> SearchPaths:
    """Given folders come first, then the pinned copies, then the user's own search paths."""
    own = inherited("LD_LIBRARY_PATH")
    users: dict[str, list[str]] = {}  # of the required libraries that are missing
    lacking: list[str] = []
    found: list[Path] = []
    for suite in plan["suites"]:
        for library in suite["libraries"]:
            name = library["name"]
            elsewhere = (Path(library["path"]), *(Path(folder, name) for folder in own))
            if name in given.paths:
                found.append(given.paths[name])
            elif any(path.exists() for path in elsewhere):
                continue
            elif library["required"]:
                users.setdefault(name, []).append(suite["name"])
            else:
                lacking.append(name)
    if users:
        listed = ", ".join(f"{name} (for {', '.join(names)})" for name, names in users.items())
        raise RunError(
            f"this machine lacks {listed}",
            "name a folder that holds it with --libs, run `gpuyard fetch-sdks` here, "
            "make the bundle with --with-libs, or pick other tests with --package",
        )
    if lacking:
        reporter.warn(
            f"this machine lacks {', '.join(dict.fromkeys(lacking))}, which tests may load as they "
            "run; --libs can name their folder"
        )
        # What loads a library itself may well accept another version of it.
        stems = set(map(_stem, lacking))
        found += [path for name, path in given.paths.items() if _stem(name) in stems]
    return SearchPaths(
        libraries=_folders(
            [Path(plan["prefix"], "lib")],
            (path.parent for path in found if path.is_file()),
            plan["library_path"],
            own,
        ),
        python=_folders(
            (path.parent for path in found if path.is_dir()),
            plan["python_path"],
            inherited("PYTHONPATH"),
        ),
    )


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def _folders(*groups: Iterable[str | Path]) -> list[str]:
    listed = dict.fromkeys(str(folder) for group in groups for folder in group)
    return [folder for folder in listed if Path(folder).exists()]


def locate_sanitizer(plan: Plan, given: GivenFolders) -> Path:
    sanitizer.check_vendor(plan["vendor"])
    pinned = sanitizer.find_in(Path(plan["sanitizer"])) if plan["sanitizer"] else None
    supplied = given.paths.get(sanitizer.PROGRAM)
    if program := supplied or pinned or shutil.which(sanitizer.PROGRAM):
        return Path(program)
    raise RunError(
        f"{sanitizer.PROGRAM} is not in the store, under --libs or on PATH",
        "put the toolkit's bin folder on PATH, or name its folder with --libs",
    )


def tracing(folder: Path) -> dict[str, str]:
    """Variables that have the dynamic loader log into `folder`, a file for each process."""
    return {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "process")}


def loaded_files(plan: Plan, folder: Path) -> dict[str, list[str]]:
    """Each vendor library that was loaded, under any version, and from which files."""
    stems = {_stem(library["name"]) for suite in plan["suites"] for library in suite["libraries"]}
    loaded: dict[str, list[str]] = {}
    for path in sorted(set(_initialized(folder))):
        # A stand-in that a test made for itself is gone by now.
        if _stem(path.name) in stems and path.exists():
            loaded.setdefault(path.name, []).append(str(path))
    return dict(sorted(loaded.items()))


def _initialized(folder: Path) -> Iterator[Path]:
    for log in folder.iterdir():
        for file in _INITIALIZED.findall(log.read_bytes()):
            yield Path(os.path.normpath(os.fsdecode(file)))
