import pytest
from support.file_server import fetch, server, store
from support.indexes import ARCHIVE_KEY, serve

from gpuyard.lock import signatures
from gpuyard.lock.indexes import open_indexes
from gpuyard.lock.pinning import pin_rows
from gpuyard.lock.source import Source

__all__ = ["fetch", "server", "store"]


@pytest.fixture
def site(tmp_path):
    with serve(tmp_path / "site") as site:
        yield site


@pytest.fixture(autouse=True)
def keyring(tmp_path, monkeypatch):
    """Make the site's key the only one that this machine trusts."""
    path = tmp_path / "debian-archive-keyring.gpg"
    path.write_bytes(bytes(ARCHIVE_KEY.extract_certificate()))
    monkeypatch.setattr(signatures, "KEYRINGS", [tmp_path])
    return path


@pytest.fixture
def pin(site):
    """Pin from the site's indexes, and return the rows by component."""

    def run(name="sdk", version="1.0", platforms=("linux-x86_64",), to=(), **source):
        with open_indexes(site.mirrors) as indexes:
            rows = pin_rows(Source(name, version, platforms=platforms, **source), indexes, to)
        return {row.component: row for row in rows}

    return run
