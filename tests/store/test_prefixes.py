import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.archives import Link, Program, archive, sha256
from support.file_server import request_for, stored

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.request import Layout
from gpuyard.store.store import Store


def test_another_set_of_components_shares_the_files(server, fetch):
    one, two = (server.row({f"lib/{name}": b"x"}, component=name) for name in "ab")
    small, large = fetch(one), fetch(one, two)
    assert not (small / "lib/b").exists()
    assert (small / "lib/a").samefile(large / "lib/a")
    assert len(server.requests) == 2


def test_a_prefix_is_named_by_content_alone(server, store, fetch, tmp_path):
    one, two = (server.row({name: b""}, component=name) for name in "ab")
    prefix = fetch(one, two)
    assert store.find(request_for(replace(two, urls=()), one)) == prefix
    assert Store(tmp_path / "other").fetch([request_for(one, two)])[0].name == prefix.name
    assert store.find(request_for(one, replace(two, strip_prefix="x"))) is None
    assert store.find(request_for(one, two, layout=Layout("other", print))) is None


def test_a_layout_is_applied_before_the_prefix_appears(server, fetch, home):
    def apply(root):
        assert stored(home, "prefixes") == []
        (root / "lib64").symlink_to("lib")

    assert (fetch(server.row({"lib/x": b""}), layout=Layout("1", apply)) / "lib64/x").exists()


def test_a_failed_layout_leaves_no_prefix(server, fetch, home):
    with pytest.raises(ZeroDivisionError):
        fetch(server.row({"x": b""}), layout=Layout("1", lambda root: 1 / 0))
    assert stored(home, "prefixes", "staging") == []


def test_one_archives_folder_may_be_anothers_link(server, fetch):
    base = server.row({"lib": Link("usr/lib")}, component="z")
    prefix = fetch(base, server.row({"lib/x": b"x", "lib/y": Link("x")}, component="a"))
    assert (prefix / "lib").is_symlink()
    assert (prefix / "usr/lib/y").read_bytes() == b"x"


def test_links_that_only_together_lead_outside_are_refused(server, fetch, home):
    one = server.row({"here": Link(".")}, component="a")
    with pytest.raises(FetchError, match="outside the prefix"):
        fetch(one, server.row({"up": Link("here/..")}, component="b"))
    assert stored(home, "prefixes", "staging") == []


def test_a_file_that_is_anothers_folder_is_named(server, fetch):
    with pytest.raises(FetchError, match="'x' is a folder in one archive"):
        fetch(server.row({"x": b""}, component="a"), server.row({"x/y": b""}, component="b"))


def test_damage_does_not_pass_to_a_new_prefix(server, fetch):
    one = server.row({"a": b"whole"}, component="a")
    (fetch(one) / "a").write_bytes(b"")
    assert (fetch(one, server.row({"b": b""}, component="b")) / "a").read_bytes() == b"whole"


def test_a_disk_without_hard_links_gets_copies(server, fetch, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    assert os.access(fetch(server.row({"x": Program(b"")})) / "x", os.X_OK)


def test_archives_are_checked_before_they_are_handed_out(server, store, home):
    row = server.row({"x": b""})
    store.archives([row])[0].write_bytes(b"damaged")
    assert [sha256(path.read_bytes()) for path in store.archives([row, row])] == [row.sha256] * 2
    assert stored(home, "trees") == []


def test_a_local_archive_stands_in_if_its_hash_is_right(server, fetch, tmp_path):
    local = tmp_path / "by hand"
    row = server.row({"x": b"x"}, path=str(local))
    with pytest.raises(FetchError, match=r"cannot read .*by hand"):
        fetch(row)
    local.write_bytes(b"other")
    with pytest.raises(FetchError, match=f"{sha256(b'other')}, not {row.sha256}"):
        fetch(row)
    local.write_bytes(archive("tar.gz", {"x": b"x"}))
    assert (fetch(row) / "x").exists()
    assert server.requests == []


def test_an_unpinned_local_archive_is_followed_as_it_changes(fetch, tmp_path):
    local = tmp_path / "sdk.zip"
    for content in (b"one", b"and another"):
        local.write_bytes(archive("zip", {"x": content}))
        assert (fetch(Row("sdk", "1", path=str(local))) / "x").read_bytes() == content


@pytest.mark.parametrize("given", ["sdk", "sdk/top"])
def test_a_folder_for_a_whole_sdk_is_used_in_place(server, fetch, tmp_path, given):
    (tmp_path / "sdk/top").mkdir(parents=True)
    row = server.row({"top/x": b""}, path=str(tmp_path / given), strip_prefix="top")
    assert fetch(row) == tmp_path / "sdk/top"


def test_a_folder_for_one_component_is_copied_and_followed(server, fetch, tmp_path):
    mine = Path(tmp_path, "mine", "a")
    mine.parent.mkdir()
    pinned, other = server.row({"a": b"pinned"}, component="a"), server.row({"b": b""})
    for content in (b"one", b"and another"):
        mine.write_bytes(content)
        prefix = fetch(replace(pinned, path=str(mine.parent)), other)
        assert (prefix / "a").read_bytes() == content
        assert not (prefix / "a").samefile(mine)
    assert (fetch(pinned, other) / "a").read_bytes() == b"pinned"


def test_a_newer_store_is_refused(server, fetch, home):
    fetch(server.row({"x": b""}))
    (home / "store-format").write_text("2\n")
    with pytest.raises(FetchError, match="has format 2"):
        Store(home)


def test_a_read_only_store_serves_what_it_has_and_refuses_the_rest(server, fetch, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    row = server.row({"x": b""})
    prefix = fetch(row)
    for call in ("mkdir", "utime", "rename"):  # modes would not stop root
        monkeypatch.setattr(os, call, refuse)
    assert fetch(row) == prefix
    with pytest.raises(FetchError, match=r"cannot write to the store.*Read-only") as caught:
        fetch(server.row({"y": b""}))
    assert "GPUYARD_HOME" in caught.value.hint


def test_threads_that_ask_for_one_prefix_leave_one_descriptor(server, store, fetch):
    row = server.row({"lib/x": b""})
    prefix = fetch(row)
    store.find(request_for(row))
    before = len(list(Path("/proc/self/fd").iterdir()))
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(store.find, [request_for(row)] * 1000)) == {prefix}
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_a_link_to_itself_is_left_out(server, fetch):
    prefix = fetch(server.row({"bin/tool": b"", "bin/loop": Link("loop")}))
    assert [path.name for path in (prefix / "bin").iterdir()] == ["tool"]
