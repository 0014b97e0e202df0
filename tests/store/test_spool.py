"""Unpacking while the bytes arrive gives the same tree, and only from the right bytes."""

import io
import random
import threading
import time
import zipfile
from contextlib import closing, nullcontext

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.archives import FORMATS, Link, Program, archive
from support.file_server import stored

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.manifest import read_manifest
from gpuyard.store.unpack import spool
from gpuyard.store.unpack.extract import unpack

NOISE = random.Random(1).randbytes(200_000)
MEMBERS = {"a/first": b"one", "bin/tool": Program(b"#!"), "link": Link("bin/tool"), "z": NOISE}


@pytest.fixture(autouse=True)
def spool_everything(monkeypatch):
    monkeypatch.setattr(spool, "START_BYTES", 1)


def following(file, folder, size):
    return closing(spool.Spool(file, size, folder, nullcontext()))


def unpacked(file, root, spooled=None):
    root.mkdir()
    try:
        manifest = unpack(file, Row("sdk", "1"), root, lambda: None, spooled)
    except FetchError:
        return None
    files = {n: ((root / n).read_bytes(), (root / n).stat().st_mode) for n in manifest.files}
    return manifest, files


@pytest.mark.parametrize("kind", FORMATS)
def test_every_file_is_taken_from_the_spool_and_equals_the_archives(tmp_path, kind):
    file = tmp_path / "archive"
    size = file.write_bytes(archive(kind, MEMBERS))
    with following(file, tmp_path / "spool", size) as follower:
        follower.arrived(size)
        spooled = follower.finish(lambda: None)
        inodes = {path.stat().st_ino for path in (tmp_path / "spool").iterdir()}
        early = unpacked(file, tmp_path / "a", spooled)
    assert early and early == unpacked(file, tmp_path / "b")
    assert {(tmp_path / "a" / name).stat().st_ino for name in ("z", "bin/tool")} <= inodes


@pytest.mark.parametrize("kind", ["whl", "conda", "tar.gz", "deb"])
def test_files_appear_before_the_download_ends(tmp_path, kind):
    file, first = tmp_path / "archive", tmp_path / "spool/1"
    body = archive(kind, {"first": b"one", "z": NOISE * 3 + random.Random(2).randbytes(1_500_000)})
    with following(file, first.parent, len(body)) as follower:
        follower.arrived(file.write_bytes(body[:-10_000]))
        deadline = time.monotonic() + 30
        while not first.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert first.exists()
    assert not first.parent.exists()


@pytest.mark.parametrize("kind", ["zip", "conda", "tar.gz", "tar", "deb"])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.integers(0, 3000), value=st.integers(0, 255))
def test_no_damage_makes_the_two_ways_differ(tmp_path_factory, kind, place, value):
    folder = tmp_path_factory.mktemp("damage")
    body = bytearray(archive(kind, MEMBERS | {"z": b"short"}))
    body[place % len(body)] = value
    size = (file := folder / "archive").write_bytes(body)
    with following(file, folder / "spool", size) as follower:
        follower.arrived(size)
        early = unpacked(file, folder / "a", follower.finish(lambda: None))
    assert early == unpacked(file, folder / "b")


def test_a_zip_whose_headers_give_no_sizes_is_unpacked_afterwards(server, fetch):
    class Pipe(io.BytesIO):
        def tell(self):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("z", NOISE)
    assert (fetch(server.row(pipe.getvalue())) / "z").read_bytes() == NOISE


@pytest.mark.parametrize("kind", ["tar", "whl", "conda"])
def test_nothing_of_a_wrong_file_is_kept(server, fetch, home, kind):
    good = server.row(archive(kind, MEMBERS))
    wrong = server.serve("/wrong", archive(kind, MEMBERS | {"a/first": b"two", "more": b""}))
    threads = threading.active_count()
    with pytest.raises(FetchError, match="wrong sha256"):
        fetch(replace(good, urls=(wrong,)))
    assert stored(home) == []
    assert threading.active_count() <= threads + 1  # the server's may linger

    prefix = fetch(replace(good, urls=(wrong, *good.urls)))
    assert (prefix / "a/first").read_bytes() == b"one"
    assert "more" not in read_manifest(prefix).files
    assert stored(home, "staging", "partial") == []


def test_unverified_bytes_cannot_fill_the_disk(tmp_path):
    file = tmp_path / "archive"
    size = file.write_bytes(archive("zip", {"zeros": bytes(5_000_000)}))
    with following(file, tmp_path / "spool", size) as follower:
        follower.arrived(size)
        follower.finish(lambda: None)
        assert list((tmp_path / "spool").iterdir()) == []
