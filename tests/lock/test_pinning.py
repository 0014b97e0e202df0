import pytest
from support.indexes import sha256, tarred

from gpuyard.errors import ConfigError, FetchError
from gpuyard.lock import indexes


def test_one_url_is_hashed(site, pin):
    data = tarred({"sdk/a.h": ""})
    url = site.put("sdk.tar.xz", data)
    row = pin("MySdk", url=url, strip_prefix="sdk", license="MIT")[""]
    assert (row.name, row.urls, row.sha256, row.size) == ("mysdk", (url,), sha256(data), len(data))
    assert (row.strip_prefix, row.license) == ("sdk", "MIT")


@pytest.mark.parametrize(("body", "said"), [(b"\n<!DOCTYPE html>", "web page"), (b"", "empty")])
def test_what_is_no_archive_is_not_pinned(site, pin, body, said):
    with pytest.raises(FetchError, match=said):
        pin(url=site.put("sdk.zip", body))


def test_an_index_past_the_limit_is_refused(site, pin, monkeypatch):
    monkeypatch.setattr(indexes, "MAX_INDEX_BYTES", 2**20)
    with pytest.raises(FetchError, match="over 1 MiB"):
        pin(redist=site.put("huge.json", b" " * 2**21))


@pytest.mark.parametrize("key", ["url", "redist"])
@pytest.mark.parametrize("login", ["me:hunter2@", "hunter2@", "me:hunter2/x@", "me:[hunter2]@"])
def test_a_login_reaches_neither_the_rows_nor_the_message(site, pin, key, login):
    with pytest.raises(ConfigError, match=r"login|malformed") as error:
        pin(**{key: site.url.replace("://", f"://{login}") + "/a"})
    assert "hunter2" not in error.value.message + error.value.hint


@pytest.mark.parametrize("rest", ["/a?token=hunter2", "/a#hunter2", f"/t/{'hunter2' * 3}/a"])
def test_a_token_reaches_neither_the_rows_nor_the_message(site, pin, rest):
    url = site.url + rest
    for source in [
        {"url": url},
        {"apt": ("a",), "suite": "trixie", "repository": url},
        {"pypi": (f"a @ {url}",)},
    ]:
        with pytest.raises(ConfigError, match=r"token|by a URL") as error:
            pin(**source)
        assert "hunter2" not in error.value.message + error.value.hint


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({}, "exactly one"),
        ({"pypi": ("a",), "conda": ("a",)}, "exactly one"),
        ({"apt": ("a",)}, "needs a suite"),
        ({"pypi": ("a",), "suite": "sid"}, "go with --apt"),
        ({"pypi": ("a=1",)}, "not a requirement"),
        ({"pypi": ("a",), "name": "cuda", "version": "13.3.1"}, "cannot name a backend"),
        ({"pypi": ("a",), "version": "../1"}, "cannot name an SDK"),
        ({"pypi": ("a",), "version": ""}, "cannot name an SDK"),
        ({"pypi": ("a",), "toolkit": "13"}, "not a toolkit version"),
        ({"pypi": ("a",), "platforms": ("linux-arm64",)}, "unknown platform"),
        ({"url": "sdk.tar.gz"}, "not http"),
    ],
)
def test_a_request_that_cannot_be_is_refused(pin, source, said):
    with pytest.raises(ConfigError, match=said):
        pin(**source)
