"""Read the licences that a Debian package declares, without downloading."""

import logging
import posixpath
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import cast

from debian import copyright

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.store import Store
from gpuyard.store.unpack.formats import DAMAGE, archive_members

MAX_BYTES = 4 << 20
_DOCS = "usr/share/doc"

# It would print remarks on the style of packages' files, which no user can act on.
logging.getLogger(copyright.__name__).addHandler(logging.NullHandler())


def is_debian_package(row: Row) -> bool:
    return bool(row.registry and row.registry.file.endswith(".deb"))


def copyright_text(
    row: Row, siblings: Sequence[Row], prefix: Path | None, store: Store
) -> bytes | None:
    """Read debian/copyright: None if the package is not fetched, empty if absent or too large."""
    assert row.registry
    if prefix and (path := prefix / _DOCS / row.registry.package / "copyright").is_file():
        return path.read_bytes() if path.stat().st_size <= MAX_BYTES else b""
    if store.has_archive(row):
        return _from_archive(row, siblings, store)
    return b"" if prefix else None


def declared_licences(text: bytes) -> list[str]:
    """List the licence names of the Files paragraphs. Free-form text declares none."""
    try:
        parsed = copyright.Copyright(text.decode(errors="replace").splitlines(), strict=False)
        # python-debian's types do not show what its fields are read as.
        found = [cast(copyright.License, each.license) for each in parsed.all_files_paragraphs()]
    except (copyright.Error, ValueError):
        return []
    return sorted({licence.synopsis for licence in found if licence and licence.synopsis})


def _from_archive(row: Row, siblings: Sequence[Row], store: Store) -> bytes | None:
    assert row.registry
    folder = f"{_DOCS}/{row.registry.package}"
    (archive,) = store.archives([row])
    try:
        with closing(archive_members(archive)) as members:
            for member in members:
                name = posixpath.normpath(member.name)
                if name == f"{folder}/copyright" and member.size <= MAX_BYTES:
                    return b"".join(member.chunks)
                if name == folder and member.kind == "symlink":
                    return _from_sibling(posixpath.basename(member.target), siblings, store)
    except DAMAGE as error:
        raise FetchError(
            f"{row.label}: the archive is damaged: {error}",
            "get a whole copy, and pin that one's sha256",
        ) from None
    return b""


def _from_sibling(package: str, siblings: Sequence[Row], store: Store) -> bytes | None:
    """Follow a symlink to the documentation of another package from the same source."""
    for row in siblings:
        if row.registry and row.registry.package == package:
            return _from_archive(row, (), store) if store.has_archive(row) else None
    return b""
