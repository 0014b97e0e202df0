"""The Nox sessions. A noxfile.py calls `add_sessions`, and may define its own beside them."""

import inspect
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nox

__all__ = ["add_sessions"]

_STEPS = {"build": "Build and audit", "test": "Run the tests of"}


def add_sessions(*, command: Sequence[str] = (sys.executable, "-m", "gpuyard")) -> None:
    """Define build-<backend> and test-<backend> for the gpuyard.toml at or above the noxfile.

    `command` starts gpuyard. This module needs only nox, so that `command` can install the rest.
    """
    noxfile = Path(inspect.stack(0)[1].filename).resolve()
    for backend, table in _backends(noxfile.parent).items():
        is_default = not isinstance(table, dict) or table.get("default", True) is not False
        for step in _STEPS:
            _add(step, backend.lower(), command, default=is_default)


def _add(step: str, backend: str, command: Sequence[str], *, default: bool) -> None:
    def run(session: nox.Session) -> None:
        session.run(
            *command, step, backend, *session.posargs, external=True, log=False, stderr=None
        )

    run.__doc__ = f"{_STEPS[step]} {backend}."
    nox.session(name=f"{step}-{backend}", python=False, tags=[step], default=default)(run)


def _backends(start: Path) -> dict[str, Any]:
    """Read the backends' tables without checking them, which the task does."""
    candidates = (folder / "gpuyard.toml" for folder in [start, *start.parents])
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        sys.exit(f"error: no gpuyard.toml in {start} or above\n  hint: `gpuyard init` writes one")
    try:
        backends = dict(tomllib.loads(path.read_text(encoding="utf-8-sig")).get("backend", {}))
    except (ValueError, TypeError, RecursionError) as error:
        sys.exit(f"error: {path}: {error}\n  hint: `gpuyard matrix` says how to correct it")
    # An unquoted [backend.cuda-13.2] still gets its session, in which the task asks for quotes.
    return {_rejoined(name, table): table for name, table in backends.items()}


def _rejoined(name: str, table: object) -> str:
    minors = [key for key in table if key.isdigit()] if isinstance(table, dict) else []
    return f"{name}.{minors[0]}" if minors else name
