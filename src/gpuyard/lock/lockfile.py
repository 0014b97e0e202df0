"""Write files of rows."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
import tomli_w

from gpuyard.files import file_lock, output_file
from gpuyard.model.rows import FORMAT, Row
from gpuyard.model.sources import LockFile, SourcePin, read_lock
from gpuyard.model.versions import parse_version

_WRITER = "`gpuyard lock`"


def write_rows(
    path: Path, rows: Sequence[Row], writer: str, sources: Sequence[SourcePin] = ()
) -> None:
    """Replace the file in one step. Its order is fixed, so that a diff shows only real changes."""
    ordered = sorted(rows, key=lambda r: (r.name, parse_version(r.version), _group(r), r.component))
    pins = sorted(sources, key=lambda pin: (pin.name, pin.version, pin.sha256, pin.used_by))
    text = tomli_w.dumps(msgspec.to_builtins(LockFile(FORMAT, tuple(ordered), tuple(pins))))
    with output_file(path) as file:
        file.write(f"# Written by {writer}.\n{text}".encode())
        file.flush()
        os.fsync(file.fileno())


def merge_rows(path: Path, rows: Sequence[Row], home: Path) -> None:
    """Put `rows` in place of those for the same SDK version, platform and toolkit."""
    groups = {_group(row) for row in rows}
    with _locked(home):
        present = read_lock(path)
        kept = [row for row in present.sdk if _group(row) not in groups]
        write_rows(path, [*kept, *rows], _WRITER, present.source)


def replace_sources(path: Path, sources: Sequence[SourcePin], home: Path) -> None:
    with _locked(home):
        write_rows(path, read_lock(path).sdk, _WRITER, sources)


def _locked(home: Path) -> AbstractContextManager[None]:
    (home / "locks").mkdir(parents=True, exist_ok=True)
    return file_lock(home / "locks" / "gpuyard.lock")


def _group(row: Row) -> tuple[str, ...]:
    return row.name, row.version, row.platform, row.toolkit
