"""A folder of archives named by their sha256, for a site with no network."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpuyard.errors import FetchError
from gpuyard.files import replacing, write_atomically
from gpuyard.model.rows import Row
from gpuyard.store.download.sources import file_name, file_sha256
from gpuyard.store.folders import FORMAT
from gpuyard.store.versioned import read_versioned

if TYPE_CHECKING:
    from gpuyard.store.store import Store

INDEX = "gpuyard-mirror.json"


class _Index(msgspec.Struct):
    format: int
    files: dict[str, str] = {}  # sha256 to original name, for people


def check_mirror(folder: Path) -> dict[str, str]:
    """The files that a mirror lists. One filled by hand needs no index."""
    index = read_versioned(folder / INDEX, _Index, FORMAT, FetchError)
    return index.files if index else {}


def write_mirror(store: "Store", rows: Sequence[Row], folder: Path) -> list[Path]:
    """Add the rows' archives to `folder`. Copies, so that damage to one spares the other."""
    folder.mkdir(parents=True, exist_ok=True)
    listed = check_mirror(folder)
    for row in (row for row in rows if row.path):
        store.reporter.warn(f"{row.label} is not copied: it is the local {row.path}")
    pinned = {row.sha256: row for row in rows if not row.path}
    missing = [row for digest, row in pinned.items() if not _holds(folder, digest)]
    for row, archive in zip(missing, store.archives(missing), strict=True):
        with replacing(folder / row.sha256) as draft:
            shutil.copyfile(archive, draft)
    listed |= {digest: file_name(row) for digest, row in pinned.items()}
    index = msgspec.json.encode(_Index(FORMAT, listed))
    write_atomically(folder / INDEX, msgspec.json.format(index))
    return [folder / digest for digest in pinned]


def _holds(folder: Path, digest: str) -> bool:
    return (folder / digest).is_file() and file_sha256(folder / digest) == digest
