"""Write files of rows."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
import tomli_w

from gpuyard.files import file_lock, output_file
from gpuyard.model.catalog import read_rows
from gpuyard.model.rows import FORMAT, Row, RowFile
from gpuyard.model.versions import parse_version


def write_rows(path: Path, rows: Sequence[Row], writer: str) -> None:
    """Replace the file in one step. Its order is fixed, so that a diff shows only real changes."""
    ordered = sorted(rows, key=lambda r: (r.name, parse_version(r.version), _group(r), r.component))
    text = tomli_w.dumps(msgspec.to_builtins(RowFile(FORMAT, tuple(ordered))))
    with output_file(path) as file:
        file.write(f"# Written by {writer}.\n{text}".encode())
        file.flush()
        os.fsync(file.fileno())


def merge_rows(path: Path, rows: Sequence[Row], home: Path) -> None:
    """Put `rows` in place of those for the same SDK version, platform and toolkit."""
    groups = {_group(row) for row in rows}
    (home / "locks").mkdir(parents=True, exist_ok=True)
    with file_lock(home / "locks" / "gpuyard.lock"):
        present = read_rows(path) if path.exists() else ()
        kept = [row for row in present if _group(row) not in groups]
        write_rows(path, [*kept, *rows], "`gpuyard lock`")


def _group(row: Row) -> tuple[str, ...]:
    return row.name, row.version, row.platform, row.toolkit
