"""Load shared objects, each in a process of its own. It runs in a wheel's Python, 3.9 or later.

Usage: python load_modules.py REQUEST REPLY, which are JSON files. The request has `first`, the
packages to import before, and `files`, which maps each file to its module's name, or to "".
The reply maps each file that did not load to the kind of failure and its message.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

FATAL, RAISED = "fatal", "raised"
_SECONDS = 300


def _open_library(file: str) -> None:
    """Its user may bring the symbols that it lacks, as the host of a plugin does."""
    try:
        ctypes.CDLL(file)
    except OSError as error:
        if "undefined symbol" not in str(error) or ", version " in str(error):
            raise ImportError(error) from None


def _load_alone(file: str, module: str) -> None:
    """Leave its package out, whose `__init__.py` may ask for a GPU."""
    try:
        library = ctypes.CDLL(file)
    except OSError as error:
        raise ImportError(error) from None
    # One with no such function is for torch.ops.load_library, or for ctypes.
    if hasattr(library, f"PyInit_{module.rpartition('.')[2]}"):
        spec = importlib.util.spec_from_file_location(module, file)
        assert spec and spec.loader
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _attempt(load: Callable[[], object], note: Path) -> list[str]:
    note.write_text("null")
    if not (child := os.fork()):
        signal.alarm(_SECONDS)
        try:
            load()
            note.write_text("[]")
        except BaseException as error:
            kind = FATAL if isinstance(error, ImportError) else RAISED
            note.write_text(json.dumps([kind, f"{type(error).__name__}: {error}"]))
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if (failure := json.loads(note.read_text())) is not None:
        return list(failure)
    how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return [FATAL, f"it ended Python ({how})"]


def main(request: Path, reply: Path) -> None:
    asked = json.loads(request.read_text())
    for name in asked["first"]:
        importlib.import_module(name)
    failures = {}
    for file, module in asked["files"].items():
        load = partial(_load_alone, file, module) if module else partial(_open_library, file)
        failure = _attempt(load, reply)
        # Its package may load first what it needs.
        if failure and (not module or _attempt(partial(importlib.import_module, module), reply)):
            failures[file] = failure
    reply.write_text(json.dumps(failures))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
