"""Find the vendor's libraries on this machine, and record which files the tests loaded."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import ConfigError, RunError
from gpuyard.events import Reporter
from gpuyard.testing.runner.plan import Plan

_INITIALIZED = re.compile(rb"calling init: (/.*)")


@dataclass(frozen=True)
class SearchPaths:
    libraries: Sequence[str]
    python: Sequence[str]


def index_folders(folders: Sequence[Path]) -> dict[str, Path]:
    """Index by name the files and Python packages anywhere under the folders of `--libs`."""
    paths: dict[str, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise ConfigError(f"--libs: {folder} is not a folder", "name one that exists")
        for parent, subfolders, files in os.walk(folder.resolve()):
            subfolders[:] = sorted(set(subfolders) - {"stubs", "__pycache__"})
            packages = [name for name in subfolders if Path(parent, name, "__init__.py").exists()]
            for name in (*files, *packages):
                paths.setdefault(name, Path(parent, name))
    return paths


def inherited(variable: str) -> list[str]:
    """Read a search path, less folders of stubs, which would hide the real driver."""
    folders = filter(None, os.environ.get(variable, "").split(os.pathsep))
    return [str(Path(folder).absolute()) for folder in folders if Path(folder).name != "stubs"]


def locate(plan: Plan, given: Mapping[str, Path], reporter: Reporter) -> SearchPaths:
    """Search the given folders, then the pinned copies, then the user's own search paths."""
    own = inherited("LD_LIBRARY_PATH")
    users: dict[str, list[str]] = {}  # of the required libraries that are missing
    optional: list[str] = []
    found: list[Path] = []
    for suite in plan["suites"]:
        for library in suite["libraries"]:
            name = library["name"]
            elsewhere = (Path(library["path"]), *(Path(folder, name) for folder in own))
            if name in given:
                found.append(given[name])
            elif any(path.exists() for path in elsewhere):
                continue
            elif library["required"]:
                users.setdefault(name, []).append(suite["name"])
            else:
                optional.append(name)
    if users:
        listed = ", ".join(f"{name} (for {', '.join(names)})" for name, names in users.items())
        raise RunError(
            f"this machine lacks {listed}",
            "name a folder that holds it with --libs, run `gpuyard fetch-sdks` here, "
            "make the bundle with --with-libs, or pick other tests with --package",
        )
    if optional:
        reporter.warn(
            f"this machine lacks {', '.join(dict.fromkeys(optional))}, which tests may load as "
            "they run; --libs can name their folder"
        )
        # What loads a library itself may well accept another version of it.
        stems = set(map(_stem, optional))
        found += [path for name, path in given.items() if _stem(name) in stems]
    return SearchPaths(
        libraries=_folders(
            [Path(plan["prefix"], "lib")],
            (path.parent for path in found if path.is_file()),
            plan["library_path"],
            own,
        ),
        python=_folders(
            filter(None, [plan.get("site")]),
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


def tracing(folder: Path) -> dict[str, str]:
    """Return variables that make the dynamic loader log into `folder`, a file per process."""
    return {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "process")}


def loaded_files(plan: Plan, folder: Path) -> dict[str, list[str]]:
    """List the files from which each vendor library was loaded, in any version."""
    stems = {_stem(library["name"]) for suite in plan["suites"] for library in suite["libraries"]}
    loaded: dict[str, list[str]] = {}
    for path in sorted(set(_initialized(folder))):
        # A fake that a test made for itself is gone by now.
        if _stem(path.name) in stems and path.exists():
            loaded.setdefault(path.name, []).append(str(path))
    return dict(sorted(loaded.items()))


def _initialized(folder: Path) -> Iterator[Path]:
    for log in folder.iterdir():
        for file in _INITIALIZED.findall(log.read_bytes()):
            yield Path(os.path.normpath(os.fsdecode(file)))
