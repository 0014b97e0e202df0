"""Repeat the output of a command that has nothing to do, until one of its inputs changes.

Importing the model and the toolchain would be most of such a run, so this module imports
neither. A command only returns a `NoOp`; the entry points do the rest.
"""

import marshal
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

COMMANDS = ("build", "fetch-sdks")
_CONFIG = "gpuyard.toml"
_READ = (_CONFIG, "gpuyard.lock", "conan.lock")
_SET_BY_THE_SHELL = ("_", "OLDPWD", "SHLVL")


def signature(path: str | Path) -> int:
    """Return a number that changes when the file does; -1 if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116 (the hot loop of a no-op build)
    except OSError:
        return -1
    # No tool can put a change time back. But a new hard link, as in the store, changes it too.
    identity = status.st_ctime_ns if status.st_nlink == 1 else status.st_ino
    return hash((status.st_mtime_ns, status.st_size, status.st_mode, identity))


def installed_signature(path: str) -> int:
    """Be `signature` for a file of a prefix, which may be a link, and is moved out and back."""
    try:
        status = os.lstat(path)
    except OSError:
        return -1
    if stat.S_ISDIR(status.st_mode):
        return 0
    return hash((status.st_mtime_ns, status.st_size, status.st_mode, status.st_ino))


def signatures(paths: Iterable[str | Path]) -> dict[str, int]:
    return {str(path): signature(path) for path in paths}


class NoOp:
    """A command's promise that it has nothing to do for as long as `files` keep their signatures.

    `in_use` are the parts of the store that it needs. `output` is what it would print.
    `installed` are more files, each with its `installed_signature`.
    """

    def __init__(
        self,
        files: dict[str, int],
        in_use: Iterable[Path],
        output: str,
        installed: dict[str, int] | None = None,
    ) -> None:
        self.saved = files, installed or {}, list(map(str, in_use)), f"{output}\n"


class Shortcut:
    """The saved output of one command line.

    Create it before the config is read, so that an edit in between cannot be missed.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._key = ""
        with suppress(OSError, StopIteration):  # the command will report it
            if words and words[0] in COMMANDS:
                start = Path.cwd()
                root = next(each for each in (start, *start.parents) if (each / _CONFIG).is_file())
                self._file = root / "build/.no-op" / _digest(*words)[:16]
                self._root, self._settings = root, _settings(root)
                self._key = _digest(start, self._settings, *_inputs(root))

    def output(self) -> str | None:
        """Return the saved output, if it still holds."""
        if not self._key:
            return None
        with suppress(OSError, EOFError, ValueError, TypeError):
            key, files, installed, in_use, output = marshal.loads(self._file.read_bytes())
            if (
                key == self._key
                and all(signature(path) == known for path, known in files.items())
                and all(installed_signature(path) == known for path, known in installed.items())
            ):
                for path in in_use:
                    os.utime(path)  # fails if it is gone, and tells gc that it is in use
                return str(output)
        return None

    def save(self, no_op: NoOp) -> None:
        # A run that wrote a lock file has to run again if that file is deleted.
        if not (self._key and self._settings == _settings(self._root)):
            return
        with suppress(OSError):  # the checkout may be read-only
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.with_name(".gitignore").write_text("*\n")
            self._file.write_bytes(marshal.dumps((self._key, *no_op.saved)))


def _settings(root: Path) -> list[bytes]:
    return [(root / name).read_bytes() for name in _READ if (root / name).exists()]


def _inputs(root: Path) -> Iterator[object]:
    """List what else every command depends on. gpuyard's own files cover the saved format too."""
    package = Path(__file__).parent  # an editable install has its recipes beside src/
    folders = (root / "third_party", package, package.parents[1] / "third_party")
    yield sorted(file for folder in folders for file in _tree(folder))
    yield sorted(item for item in os.environ.items() if item[0] not in _SET_BY_THE_SHELL)
    yield signatures(os.get_exec_path())  # a directory's time shows that a compiler came or went
    yield Path(os.environ.get("GPUYARD_HOME") or root).resolve()  # it may be a link
    yield os.uname().machine, sys.prefix


def _tree(folder: Path | str) -> Iterator[tuple[str, int, int]]:
    """A loop of links ends in an OSError, and so in no shortcut."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                yield entry.path, entry.stat().st_size, entry.stat().st_ctime_ns
            elif entry.is_dir() and entry.name not in ("__pycache__", ".git"):
                yield from _tree(entry.path)


def _digest(*values: object) -> str:
    return sha256(ascii(values).encode()).hexdigest()
