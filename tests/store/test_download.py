import base64
import random
import ssl
import threading

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.archives import archive, sha256
from support.file_server import FileServer, request_for, stored

from gpuyard.errors import FetchError
from gpuyard.store.download import network
from gpuyard.store.download.addresses import redacted
from gpuyard.store.store import Store

MB = 1_000_000
DATA = random.Random(1).randbytes(8 * MB)
LARGE = archive("tar", {"data": DATA})
SMALL = {"file": b"text"}


def ranges(server):
    return [headers["Range"] for _, headers in server.requests]


@pytest.mark.parametrize("step", [2 * MB, 700_001])
def test_resumes_after_every_hang_up(server, fetch, step):
    prefix = fetch(server.row(LARGE, faults={"hang_up_after": step}))
    assert (prefix / "data").read_bytes() == DATA
    assert ranges(server) == [None, *(f"bytes={n}-" for n in range(step, len(LARGE), step))]


@pytest.mark.parametrize("announced", [True, False])
def test_a_download_that_never_completes_is_incomplete_not_wrong(server, fetch, home, announced):
    faults = {"hang_up_after": 2 * MB, "ranges": False, "announce_length": announced}
    row = server.row(LARGE, faults=faults, size=None if announced else len(LARGE))
    with pytest.raises(FetchError, match=f"incomplete, {2 * MB} of {len(LARGE)} bytes") as caught:
        fetch(row)
    assert "sha256" not in caught.value.message
    assert stored(home, "archives", "prefixes") == []

    server.row(LARGE)
    assert (fetch(row) / "data").read_bytes() == DATA
    assert ranges(server)[-1] == f"bytes={2 * MB}-"


@pytest.mark.parametrize("left", [b"wrong start", LARGE[:100], LARGE + b"x"], ids=len)
@pytest.mark.parametrize("supported", [True, False])
def test_whatever_an_earlier_run_left_the_result_is_right(server, fetch, home, left, supported):
    row = server.row(LARGE, faults={"ranges": supported})
    (home / "partial").mkdir(parents=True)
    (home / "partial" / row.sha256).write_bytes(left)
    assert (fetch(row) / "data").read_bytes() == DATA


def test_a_wrong_file_that_came_in_pieces_is_wrong_not_incomplete(server, fetch):
    row = server.row(LARGE, faults={"hang_up_after": MB}, sha256="0" * 64)
    with pytest.raises(FetchError, match=f"wrong sha256.*{sha256(LARGE)}"):
        fetch(row)


def test_nothing_of_a_wrong_file_is_kept(server, fetch, home):
    good = server.row(archive("tar", SMALL))
    wrong = server.serve("/wrong", archive("tar", {"file": b"else", "more": b""}))
    with pytest.raises(FetchError, match="wrong sha256"):
        fetch(replace(good, urls=(wrong,)))
    assert stored(home) == []

    prefix = fetch(replace(good, urls=(wrong, *good.urls)))
    assert (prefix / "file").read_bytes() == b"text" and not (prefix / "more").exists()
    assert stored(home, "staging", "partial") == []


def test_a_chunked_response_that_breaks_off_is_tried_again(server, fetch):
    chunked = {"headers": {"Transfer-Encoding": "chunked"}, "announce_length": False}
    with pytest.raises(FetchError, match="ended early"):
        fetch(server.row(b"2\r\nab\r\n", faults=chunked))
    assert len(server.requests) == 5


def test_a_stalled_server_times_out(server, fetch, monkeypatch):
    monkeypatch.setattr(network, "TIMEOUT_SECONDS", (5, 0.05))
    stalled = server.serve("/stalled", LARGE, stall_after=10, ranges=False)
    with pytest.raises(FetchError, match="timed out"):
        fetch(server.row(LARGE, urls=(stalled,)))


@pytest.mark.parametrize("size", [None, 8 * MB])
@pytest.mark.parametrize(
    ("page", "kind"),
    [
        (b"<!DOCTYPE html><html>Log in</html>", "application/octet-stream"),
        (b"\xef\xbb\xbf\n <HTML>", ""),
        (b"Please <a href=x>log in</a>", "text/html; charset=utf-8"),
    ],
)
def test_a_page_in_place_of_the_archive_is_named(server, fetch, home, page, kind, size):
    url = server.serve("/sdk.tar.gz", page, headers={"Content-Type": kind})
    with pytest.raises(FetchError, match="sent a web page") as caught:
        fetch(server.row(SMALL, urls=(url,), size=size))
    assert "sdk.tar.gz by hand" in caught.value.hint
    assert "--archive FILE" in caught.value.hint
    assert stored(home) == []


def test_wrong_bytes_behind_a_redirect_are_named_then_the_next_url_is_used(server, fetch, store):
    good = server.row(SMALL)
    final = server.serve("/cdn/sdk", b"other")
    location = final.replace("://", "://user:secret@") + "?token=secret"
    first = server.serve("/first", status=302, headers={"Location": location})
    assert (fetch(replace(good, urls=(first, *good.urls))) / "file").read_bytes() == b"text"
    (warning,) = store.reporter.lines
    assert all(part in warning for part in (f"{final} ", good.sha256, sha256(b"other")))
    assert "secret" not in warning


def test_every_failed_source_is_listed_without_credentials(server, fetch, home):
    with FileServer() as gone:
        pass
    urls = (
        server.url + "/absent",
        server.serve("/private", status=401),
        server.serve("/loop", status=302, headers={"Location": "/loop"}),
        gone.url + "/refused",
        "ftp://127.0.0.1/x",
    )
    secret = tuple(url.replace("://", "://me:secret@") + "?key=secret" for url in urls)
    with pytest.raises(FetchError) as caught:
        fetch(server.row(SMALL, urls=secret))
    message = caught.value.message
    assert all(url in message for url in urls)
    assert all(cause in message for cause in ("404", "401", "redirects", "refused", "not a valid"))
    assert ".netrc" in caught.value.hint
    assert "secret" not in message + caught.value.hint
    assert stored(home) == []


def test_credentials_are_not_written_to_the_store(server, fetch):
    row = server.row(SMALL)
    prefix = fetch(replace(row, urls=(row.urls[0].replace("://", "://me:secret@") + "?secret",)))
    assert not any(b"secret" in path.read_bytes() for path in prefix.iterdir())


@given(
    st.text("ab@:/?#%", max_size=6), st.sampled_from(["", "?sig=SECRET", "#SECRET", "?a@SECRET"])
)
def test_redaction_drops_any_password_and_query(password, tail):
    assert "SECRET" not in redacted(f"https://me:SECRET{password}SECRET@example.org/a.zip{tail}")


@pytest.mark.parametrize("url", ["https://example.org/@scope/a.zip", "http://[::1]:80/a@1.zip"])
def test_redaction_keeps_an_at_sign_in_the_path(url):
    assert redacted(url + "?mail=a@b") == url


def test_a_busy_server_is_tried_again(server, fetch):
    assert (fetch(server.row(SMALL, faults={"fail_first": 3})) / "file").exists()
    assert len(server.requests) == 4


@pytest.mark.parametrize(("header", "waits"), [("7", [7]), ("9999", [60]), ("soon", [])])
def test_retry_after_is_honoured(server, fetch, monkeypatch, header, waits):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    fetch(server.row(SMALL, faults={"fail_first": 1, "headers": {"Retry-After": header}}))
    assert slept == waits


def test_a_gzip_labelled_as_an_encoding_is_kept_as_sent(server, fetch):
    row = server.row(SMALL, faults={"headers": {"Content-Encoding": "gzip"}})
    assert (fetch(row) / "file").exists()


@pytest.mark.parametrize("announced", [True, False])
def test_far_more_bytes_than_the_row_has_are_refused(server, fetch, home, announced):
    url = server.serve("/huge", LARGE, announce_length=announced)
    with pytest.raises(FetchError, match="bytes or more, not 100"):
        fetch(server.row(SMALL, urls=(url,), size=100))
    assert stored(home) == []


def test_all_requests_download_at_once(server, store):
    faults = {"barrier": threading.Barrier(4)}
    rows = [server.row({name: b""}, name, faults) for name in "abcd"]
    prefixes = store.fetch([request_for(row) for row in rows])
    assert all((prefix / name).exists() for prefix, name in zip(prefixes, "abcd", strict=True))
    assert len(server.requests) == 4


def test_offline_never_asks_the_server(server, home, monkeypatch):
    request = request_for(server.row(SMALL))
    monkeypatch.setenv("GPUYARD_OFFLINE", "1")
    with pytest.raises(FetchError, match=r"not in the store.*offline"):
        Store(home, mirrors={"archives": server.url}).fetch([request])
    assert server.requests == []


def test_netrc_supplies_the_login(server, fetch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password pw\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fetch(server.row(SMALL))
    assert server.requests[0][1]["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"


def test_the_proxy_variable_is_used(server, fetch, monkeypatch):
    row = server.row(SMALL)
    with FileServer() as proxy:
        proxy.serve(row.urls[0], archive("tar.gz", SMALL))
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "unrelated.invalid")
        assert (fetch(row) / "file").exists()
    assert (len(proxy.requests), server.requests) == (1, [])


@pytest.mark.parametrize("exempt", ["unrelated.invalid", "127.0.0.1"])
def test_pips_proxy_is_used_unless_the_host_is_exempt(server, fetch, monkeypatch, exempt):
    row = server.row(SMALL)
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with FileServer() as proxy:
        proxy.serve(row.urls[0], archive("tar.gz", SMALL))
        monkeypatch.setenv("PIP_PROXY", proxy.url)
        monkeypatch.setenv("no_proxy", exempt)
        assert (fetch(row) / "file").exists()
    assert len((server if exempt == "127.0.0.1" else proxy).requests) == 1


def test_pips_client_certificate_is_presented(server, fetch, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "me.pem"))
    with FileServer(context) as secure:
        row = secure.row(SMALL)
        with pytest.raises(FetchError, match="cannot read a client certificate"):
            fetch(row)
        own = authority.issue_cert("me.example").private_key_and_cert_chain_pem
        own.write_to_path(tmp_path / "me.pem")
        assert (fetch(row) / "file").exists()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"])
def test_a_private_authority_is_trusted_once_named(server, fetch, tmp_path, monkeypatch, variable):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with FileServer(context) as secure:
        row = secure.row(SMALL)
        with pytest.raises(FetchError, match="certificate is not trusted") as caught:
            fetch(row)
        assert "SSL_CERT_FILE" in caught.value.hint
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        assert (fetch(row) / "file").exists()


def test_a_tar_that_was_decompressed_on_its_way_is_named(server, fetch):
    url = server.serve("/sdk.tar.gz", archive("tar", SMALL))
    with pytest.raises(FetchError, match="plain tar") as caught:
        fetch(server.row(SMALL, urls=(url,)))
    assert "decompressed" in caught.value.hint
