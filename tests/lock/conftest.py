import pytest
from support.file_server import fetch, server, store
from support.indexes import serve

from gpuyard.lock.indexes import open_indexes
from gpuyard.lock.pinning import pin_rows
from gpuyard.lock.source import Source

__all__ = ["fetch", "server", "store"]


@pytest.fixture
def site(tmp_path):
    with serve(tmp_path / "site") as site:
        yield site


@pytest.fixture
def pin(site):
    """Pin from the site's indexes, and return the rows by component."""

    def run(name="sdk", version="1.0", platforms=("linux-x86_64",), **source):
        with open_indexes(site.mirrors) as indexes:
            rows = pin_rows(Source(name, version, platforms=platforms, **source), indexes)
        return {row.component: row for row in rows}

    return run
