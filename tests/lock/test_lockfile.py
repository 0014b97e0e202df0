import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuyard.errors import ConfigError
from gpuyard.lock.lockfile import merge_rows, write_rows
from gpuyard.model.catalog import read_rows
from gpuyard.model.rows import Row


@pytest.fixture
def path(repo):
    return repo.root / "gpuyard.lock"


def test_only_the_same_version_platform_and_toolkit_is_replaced(path, home):
    others = [
        Row("a", "1", platform="arm"),
        Row("a", "1", platform="x86", toolkit="12.9"),
        Row("a", "2", platform="x86"),
        Row("b", "1", platform="x86"),
    ]
    new = Row("a", "1", "new", platform="x86")
    merge_rows(path, [*others, Row("a", "1", "old", platform="x86")], home)
    merge_rows(path, [new], home)
    assert set(read_rows(path)) == {*others, new}


def test_writers_at_once_lose_nothing_and_give_one_order(path, home):
    rows = [Row("a", f"1.{minor}") for minor in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda row: merge_rows(path, [row], home), reversed(rows)))
    assert list(read_rows(path)) == rows


@pytest.mark.parametrize("text", ["format = 2\n", "<<<<<<< HEAD\n"])
def test_a_newer_or_damaged_file_is_left_alone(path, home, text):
    path.write_text(text)
    with pytest.raises(ConfigError, match=r"gpuyard\.lock"):
        merge_rows(path, [Row("a", "1")], home)
    assert path.read_text() == text


def test_a_failed_write_keeps_the_old_file(path, home, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space")

    merge_rows(path, [Row("a", "1")], home)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        merge_rows(path, [Row("b", "1")], home)
    assert (read_rows(path), list(path.parent.iterdir())) == ((Row("a", "1"),), [path])


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text())
def test_an_indexs_text_stays_text(path, text):
    row = Row("a", "1", license=text, urls=(text,))
    write_rows(path, [row], "a test")
    assert read_rows(path) == (row,)
