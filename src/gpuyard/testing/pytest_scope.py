"""Find where pytest is to run for a package, and with which settings.

pytest decides what is a test. It need not be installed where tests are planned, so this only looks
for signs that it would find some.
"""

import configparser
import os
import shutil
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gpuyard.checkout import Checkout

# In pytest's order, each with its section. A file with pytest's name counts even if it is empty.
_SETTINGS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
_TEST_FILES = ("test_*.py", "*_test.py")


@dataclass(frozen=True)
class PytestScope:
    folder: str = ""  # empty: there are no tests
    arguments: Sequence[str] = ()
    inputs: Sequence[str] = ()  # the files and folders that a bundle needs


NO_PYTESTS = PytestScope()


def find_pytest_scope(source: Path, root: Path, others: Collection[Path] = ()) -> PytestScope:
    """Plan `pytest` in a package's folder. Nothing above `root` or in `others` counts."""
    tests = source / "tests"
    above = [folder for folder in source.parents if folder.is_relative_to(root)]
    file, settings = _find_settings([tests, source, *above])
    top = file.parent if file else [source, *above][-1]
    start = tests if top == tests else source
    left_out: list[Path] = []
    files = list(_walk(start, tests, others, left_out))
    found = [path for path in files if _may_hold_tests(path, settings)]
    if not found and not (top == start and "testpaths" in settings):
        return NO_PYTESTS
    outer = [folder / "conftest.py" for folder in [source, *above] if folder.is_relative_to(top)]
    outer = [path for path in [*outer, file] if path and path.is_file()]
    if not outer and all(path.is_relative_to(tests) for path in found):
        start = top = tests
    arguments = ["-c", str(file or os.devnull), f"--rootdir={start}", f"--confcutdir={top}"]
    inputs = [tests, *outer]
    if start == source:
        arguments += [f"--ignore={path}" for path in left_out]
        inputs += [path for path in files if path.suffix == ".py"]
        inputs += [path if path.parent == source else path.parent for path in found]
    # `testpaths` holds only in the folder of its settings.
    arguments += [] if top == start else ["."]
    return PytestScope(str(start), arguments, sorted(set(map(str, inputs))))


def _find_settings(folders: Sequence[Path]) -> tuple[Path | None, Mapping[str, Any]]:
    for file in (folder / name for folder in folders for name in _SETTINGS):
        if file.is_file():
            try:
                settings = _read_settings(file)
            except (ValueError, configparser.Error):
                settings = {}  # pytest will say what is wrong with it
            if settings is not None or "pytest" in file.name:
                return file, settings or {}
    return None, {}


def _read_settings(file: Path) -> Mapping[str, Any] | None:
    text, section = file.read_text("utf-8-sig"), _SETTINGS[file.name]
    if file.suffix == ".toml":
        table = tomllib.loads(text).get(section)
        if section == "tool" and (table := (table or {}).get("pytest") or None):
            table = table.get("ini_options", table)
        return None if table is None else dict(table)
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return parser[section] if parser.has_section(section) else None


def _walk(
    start: Path, tests: Path, others: Collection[Path], left_out: list[Path]
) -> Iterator[Path]:
    """Yield the package's own files. Append other projects, and what Git ignores, to `left_out`."""
    checkout = Checkout([start]) if shutil.which("git") else None
    seen = set()

    def is_own(path: Path) -> bool:
        if path.is_relative_to(tests):
            return True
        is_foreign = path in others or os.path.lexists(path / ".git")
        return not (is_foreign or (checkout and checkout.objection(path)))

    for name, folders, files in os.walk(start, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        visible = [each for each in sorted(folders) if not each.startswith(".")]
        folders[:] = [each for each in visible if is_own(folder / each)]
        left_out += [folder / each for each in visible if each not in folders]
        for path in (folder / each for each in files if each.endswith((".py", ".txt", ".rst"))):
            if path.name != "CMakeLists.txt" and path.is_file():
                if is_own(path):
                    yield path
                else:
                    left_out.append(path)


def _may_hold_tests(path: Path, settings: Mapping[str, Any]) -> bool:
    if path.name == "conftest.py" and b"pytest_collect_" in path.read_bytes():
        return True
    patterns = settings.get("python_files", _TEST_FILES)
    patterns = patterns.split() if isinstance(patterns, str) else patterns
    if path.suffix == ".py" and any(map(path.match, filter(None, patterns))):
        return True
    is_doctest = fnmatch(path.name, "test*.txt") or "--doctest-" in str(settings.get("addopts"))
    return is_doctest and b">>>" in path.read_bytes()
