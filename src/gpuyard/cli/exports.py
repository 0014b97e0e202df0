"""Keep in a variable what `env` changed in a shell, so that later commands can take it back."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

_RECORD = "GPUYARD_ENV_UNDO"

Changes = Mapping[str, str | None]  # None removes a variable


def with_record(changes: Changes) -> dict[str, str | None]:
    record = {
        name: [os.environ.get(name), value]
        for name, value in changes.items()
        if os.environ.get(name) != value
    }
    return {**changes, _RECORD: json.dumps(record)}


@contextmanager
def without_exports() -> Iterator[Changes]:
    """Run the block in the environment from before `env`, and yield the changes that takes."""
    changes = _undoing()
    current = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield changes
    finally:
        _apply(current)


def _undoing() -> Changes:
    if _RECORD not in os.environ:
        return {}
    changes: dict[str, str | None] = {_RECORD: None}
    with suppress(ValueError, TypeError, AttributeError):  # a damaged record undoes nothing more
        for name, (before, after) in json.loads(os.environ[_RECORD]).items():
            now = os.environ.get(name)
            if now == after:
                changes[name] = None if before is None else str(before)
            elif now and name.endswith("PATH"):  # the user has added entries since
                ours = set((after or "").split(os.pathsep)) - set((before or "").split(os.pathsep))
                kept = [entry for entry in now.split(os.pathsep) if entry not in ours]
                changes[name] = os.pathsep.join(kept) or None
    return changes


def _apply(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
