import gzip
import os
import struct
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.archives import FORMATS, Link, Program, archive, deb
from support.file_server import stored

from gpuyard.errors import FetchError
from gpuyard.model.rows import Row
from gpuyard.store.unpack import extract as unpacking

SDK = {
    "top/bin/tool": Program(b"#!/bin/sh\n"),
    "top/lib/libé x.so.1": b"library" * 300_000,
    "top/lib/libx.so": Link("libé x.so.1"),
    "top/lib64": Link("lib"),
    "top/empty/": b"",
    "top/nothing": b"",
    "beside": b"left out",
}


def names(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


@pytest.fixture
def unpack(tmp_path):
    """Unpack bytes deep inside a scratch folder, and check that nothing appears around them."""

    def run(data, strip_prefix=""):
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        root, source = scratch / "a/b/root", scratch / "archive"
        root.mkdir(parents=True)
        source.write_bytes(data)
        try:
            unpacking.unpack(source, Row("x", "1", strip_prefix=strip_prefix), root, lambda: None)
        finally:
            around = [names(folder) for folder in (scratch, scratch / "a", scratch / "a/b")]
            assert around == [["a", "archive"], ["b"], ["root"]]
        return root

    return run


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_keeps_run_bits_and_links(server, fetch, kind):
    prefix = fetch(server.row(archive(kind, SDK), strip_prefix="top"))
    assert names(prefix) == ["bin", "empty", "lib", "lib64", "nothing"]
    assert (prefix / "bin/tool").stat().st_mode & 0o7100 == 0o100  # runs, but not setuid
    assert not (prefix / "nothing").stat().st_mode & 0o111
    assert (prefix / "lib/libx.so").is_symlink()
    assert (prefix / "lib64/libx.so").read_bytes() == SDK["top/lib/libé x.so.1"]


def test_a_wheel_is_unpacked_whole_and_its_programs_run(unpack):
    root = unpack(archive("whl", {"x/bin/nvcc": b"\x7fELF", "x/data": b""}))
    assert names(root) == ["x", "x-1.dist-info"]
    assert os.access(root / "x/bin/nvcc", os.X_OK)
    assert not os.access(root / "x/data", os.X_OK)


def test_a_conda_package_gives_its_payload_only(unpack):
    assert names(unpack(archive("conda", {"lib/x": b""}))) == ["lib"]


@pytest.mark.parametrize("inner", ["tar", "tar.gz", "tar.xz", "tar.zst"])
def test_absolute_links_in_a_deb_are_rerooted(unpack, inner):
    members = {"./usr/lib/x": b"x", "./usr/bin/x": Link("/usr/lib/x"), "./y": Link("/../etc/none")}
    root = unpack(deb(archive(inner, members)))
    assert (root / "usr/bin/x").readlink() == Path("../lib/x")
    assert (root / "y").readlink() == Path("etc/none")


def test_a_zip_from_windows_has_folders(unpack):
    assert (unpack(archive("zip", {"top\\lib\\x.dll": b"x"}), "top\\") / "lib/x.dll").exists()


def test_hard_links_and_repeated_names_follow_tar(unpack):
    members = [("t/a", b"old"), ("t/b", Link("t/a", tarfile.LNKTYPE)), ("t/a", b"new")]
    root = unpack(archive("tar", members), "./t/")
    assert [(root / name).read_bytes() for name in "ab"] == [b"new", b"old"]


@pytest.mark.parametrize("kind", ["tar.gz", "zip", "conda", "deb"])
@pytest.mark.parametrize(
    "members",
    [
        {"../out": b""},
        {"x/../../out": b""},
        {"up": Link("..")},
        {"x/up": Link("../../root")},
        {"up": Link(".."), "up/out": b""},
        {"up": Link(".."), "up/out": Link("x")},
        {"here": Link("."), "up": Link("here/..")},
        {"up": Link("x/back/.."), "x/back": Link("..")},
        {"one": Link("two"), "two": Link("one")},
    ],
    ids=str,
)
def test_what_leads_out_of_the_prefix_is_refused(unpack, kind, members):
    with pytest.raises(FetchError, match="outside the prefix"):
        unpack(archive(kind, members))


@pytest.mark.parametrize("kind", ["tar.gz", "zip", "conda"])
def test_absolute_paths_are_refused(server, fetch, home, tmp_path, kind):
    outside = tmp_path / "outside"
    for members in ({str(outside): b""}, {"C:/x": b""}, {"link": Link(str(outside))}):
        with pytest.raises(FetchError, match=r"sdk 1\.0: .*outside the prefix"):
            fetch(server.row(archive(kind, members)))
    assert not outside.exists()
    assert stored(home, "trees", "prefixes", "staging") == []


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"x": Link("../../../archive", tarfile.LNKTYPE)}, "outside the prefix"),
        ({"x": Link("absent", tarfile.LNKTYPE)}, "hard link"),
        ({"x": Link("", tarfile.FIFOTYPE)}, "device or a pipe"),
        ({"x": b"", "x/y": b""}, "cannot be made"),
        ({"x": Link("\udcff")}, "damaged.*utf-8"),
        ({"x" * 300: b""}, "cannot be made"),
        ({"d/" * 65 + "x": b""}, "64 nested folders"),
    ],
    ids=range(7),
)
def test_odd_members_are_refused(unpack, members, cause):
    with pytest.raises(FetchError, match=cause):
        unpack(archive("tar.gz", members))


def test_a_missing_strip_prefix_lists_the_top_folders(server, fetch, home):
    with pytest.raises(FetchError, match=r"\"sdk-2\" is not in the archive.*'docs', 'sdk-1'"):
        fetch(server.row({"sdk-1/a": b"", "docs/b": b""}, strip_prefix="sdk-2"))
    assert stored(home, "trees", "prefixes", "staging") == []


def test_a_member_past_the_size_limit_is_refused_by_its_header(unpack):
    info = tarfile.TarInfo("bomb")
    info.size = 65 << 30
    with pytest.raises(FetchError, match="limit of 64 GiB"):
        unpack(gzip.compress(info.tobuf()))


def test_a_zip_member_that_understates_its_size_is_cut_off(unpack):
    data = archive("zip", {"bomb": bytes(5_000_000)})
    with pytest.raises(FetchError, match="does not match its size"):
        unpack(data.replace(struct.pack("<I", 5_000_000), struct.pack("<I", 5)))


def test_too_many_members_are_refused(unpack, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_MEMBERS", 5)
    with pytest.raises(FetchError, match="limit of 5 members"):
        unpack(archive("tar", dict.fromkeys("abcdef", b"")))


def test_what_is_no_archive_is_refused_with_the_formats(unpack):
    with pytest.raises(FetchError, match="not an archive") as caught:
        unpack(b"#!/bin/sh\n")
    assert "tar.zst" in caught.value.hint


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_archive_is_refused(unpack, kind):
    data = archive(kind, SDK)
    with pytest.raises(FetchError, match="damaged"):
        unpack(data[: len(data) - 100 if kind == "deb" else len(data) // 2])


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "tar.zst", "zip", "conda", "deb"])
def test_any_damage_gives_a_tree_or_a_clear_error(unpack, kind):
    whole = archive(kind, {"a/b": b"text" * 50, "c": Link("a")})
    places = [*range(min(len(whole), 300)), *range(max(len(whole) - 300, 0), len(whole))]

    @settings(max_examples=40)
    @given(st.dictionaries(st.sampled_from(places), st.integers(0, 255), min_size=1, max_size=4))
    def check(changes):
        try:
            unpack(bytes(changes.get(index, byte) for index, byte in enumerate(whole)))
        except FetchError as error:
            assert error.hint

    check()


def test_no_tangle_of_links_leads_outside(unpack):
    def paths(*parts):
        return st.lists(st.sampled_from(parts), min_size=1, max_size=3).map("/".join)

    @given(
        st.lists(st.tuples(paths("p", "q"), st.just(b"") | paths("p", "q", ".", "..").map(Link)))
    )
    def check(members):
        try:
            root = unpack(archive("tar", [("file", b""), *members]))
        except FetchError:
            return
        assert all(path.resolve().is_relative_to(root) for path in root.rglob("*"))

    check()


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_huge_tar_header_is_refused_unread(unpack, kind):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, 1_200_000_000
    with pytest.raises(FetchError, match="a header has 1200000000 bytes"):
        unpack(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT)))
