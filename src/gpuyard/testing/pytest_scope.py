"""Find where pytest is to run for a package, and with which settings.

pytest decides what is a test. It is asked wherever settings may change which files it reads.
"""

import configparser
import os
import shutil
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard.checkout import Checkout
from gpuyard.testing.pytest_files import list_pytest_files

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
_DEFAULT_NAMES = ("test_*.py", "*_test.py", "test*.txt")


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
    file = _find_settings([tests, source, *above])
    top = file.parent if file else [source, *above][-1]
    start = tests if top == tests else source
    left_out: list[Path] = []
    files = list(_walk(start, tests, others, left_out))
    outer = [folder / "conftest.py" for folder in [source, *above] if folder.is_relative_to(top)]
    outer = [path for path in [*outer, file] if path and path.is_file()]
    found = [path for path in files if _has_default_name(path)]
    is_unknown = False
    if file or os.environ.get("PYTEST_ADDOPTS"):
        listed = list_pytest_files(start, _arguments(file, start, top, left_out))
        found, is_unknown = (files, True) if listed is None else (listed, False)
    found = [*found, *filter(_adds_collectors, files)]
    if not (found or is_unknown or any(map(_adds_collectors, outer))):
        return NO_PYTESTS
    if found and not outer and all(path.is_relative_to(tests) for path in found):
        start = top = tests
    inputs = [tests, *outer]
    if start == source:
        inputs += [path for path in files if path.suffix == ".py"]
        inputs += [path if path.parent == source else path.parent for path in found]
    arguments = _arguments(file, start, top, left_out if start == source else ())
    return PytestScope(str(start), arguments, sorted(set(map(str, inputs))))


def _arguments(file: Path | None, start: Path, top: Path, left_out: Sequence[Path]) -> list[str]:
    arguments = ["-c", str(file or os.devnull), f"--rootdir={start}", f"--confcutdir={top}"]
    arguments += [f"--ignore={path}" for path in left_out]
    # `testpaths` holds only in the folder of its settings.
    return arguments if top == start else [*arguments, "."]


def _find_settings(folders: Sequence[Path]) -> Path | None:
    for file in (folder / name for folder in folders for name in _SETTINGS):
        try:
            if file.is_file() and ("pytest" in file.name or _has_settings(file)):
                return file
        except (ValueError, configparser.Error):
            return file  # pytest will say what is wrong with it
    return None


def _has_settings(file: Path) -> bool:
    text, section = file.read_text("utf-8-sig"), _SETTINGS[file.name]
    if file.suffix == ".toml":
        return bool(tomllib.loads(text).get(section, {}).get("pytest"))
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return parser.has_section(section)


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


def _has_default_name(path: Path) -> bool:
    is_named = any(map(path.match, _DEFAULT_NAMES))
    return is_named and (path.suffix == ".py" or b">>>" in path.read_bytes())


def _adds_collectors(path: Path) -> bool:
    """Check for a conftest.py that may make tests of other files."""
    text = path.read_bytes() if path.name == "conftest.py" else b""
    return b"pytest_collect_" in text or b"pytest_plugins" in text
