"""The one HTTP client: the user's proxies, certificates and netrc, and faults in plain words."""

import http.client
import os
import ssl
import time
from typing import Any

import certifi
import requests
import urllib3
from requests.adapters import HTTPAdapter

from gpuyard.errors import FetchError
from gpuyard.store.download.addresses import local_path, redacted
from gpuyard.store.download.settings import pip_settings

TIMEOUT_SECONDS = (15, 60)  # to connect, and between two bytes
MAX_PAGE = 32 << 20
PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
FAULTS = (requests.RequestException, urllib3.exceptions.HTTPError, ValueError)

_PAGE_RETRY_SECONDS = (0.25, 1.0, 2.0)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class _Adapter(HTTPAdapter):
    """One TLS context for all connections: loading the certificates costs more than a handshake."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=16)
        self._context = _tls_context()

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True, cert)
        return host, {"ssl_context": self._context} if host["scheme"] == "https" else {}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context verifies, always."""

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        options["timeout"] = options.get("timeout") or TIMEOUT_SECONDS
        return super().send(request, *args, **options)


def open_session() -> requests.Session:
    """requests itself reads the proxy variables and netrc, and drops credentials on redirects."""
    session = requests.Session()
    session.headers["User-Agent"] = "gpuyard"
    adapter = _Adapter()
    session.mount("https://", adapter)
    session.mount("http://", adapter)
    return session


def _tls_context() -> ssl.SSLContext:
    """The system's authorities, and those that the user has named for any Python tool."""
    system = ssl.get_default_verify_paths()
    named = [*map(os.environ.get, _CA_VARIABLES), pip_settings().get("cert")]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in dict.fromkeys([system.cafile or certifi.where(), system.capath, *named]):
        if name and (path := local_path(name)):
            try:
                context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
            except OSError as error:
                raise FetchError(
                    f"cannot read certificates from {path}: {error.strerror}",
                    f"correct {', '.join(_CA_VARIABLES)} or pip's `cert`",
                ) from error
    return context


def get_page(session: requests.Session, url: str, accept: str = "*/*") -> tuple[bytes, str, str]:
    """A small document, with retries: its bytes, final URL and content type."""
    waits = iter(_PAGE_RETRY_SECONDS)
    while True:
        try:
            with session.get(url, headers={"Accept": accept}, stream=True) as response:
                if response.status_code == 200:
                    body = response.raw.read(MAX_PAGE + 1, decode_content=True)
                    if len(body) > MAX_PAGE:
                        raise FetchError(f"{redacted(url)} is over {MAX_PAGE >> 20} MiB")
                    return body, response.url, response.headers.get("Content-Type", "")
                fault, passing = refusal(response), response.status_code in PASSING_STATUSES
        except FAULTS as error:
            fault, passing = explained(error, url), may_pass(error)
        if not passing or not (wait := next(waits, None)):
            raise fault
        time.sleep(wait)


def refusal(response: requests.Response) -> FetchError:
    status = response.status_code
    hint = "put the site's login in ~/.netrc" if status in (401, 403) else ""
    name = http.client.responses.get(status, "")
    return FetchError(f"{redacted(response.url)}: HTTP {status} {name}".rstrip(), hint)


def may_pass(error: BaseException) -> bool:
    lasting = (ValueError, requests.TooManyRedirects)  # certificate errors are ValueErrors
    return not any(isinstance(cause, lasting) for cause in _causes(error))


def explained(error: BaseException, url: str) -> FetchError:
    """Built from the root cause alone, since the libraries' messages quote URLs in full."""
    causes = _causes(error)
    root = causes[-1]
    hint = "check the address, the network, and HTTPS_PROXY and NO_PROXY"
    if isinstance(root, ssl.SSLCertVerificationError):
        reason = f"its certificate is not trusted ({root.verify_message})"
        hint = "set SSL_CERT_FILE to a file with your site's certificate authority"
    elif isinstance(root, TimeoutError):
        reason = "timed out"
    elif isinstance(root, OSError) and root.strerror:
        reason = root.strerror
    elif isinstance(root, requests.TooManyRedirects):
        reason = "too many redirects"
    elif isinstance(root, ValueError):
        reason = "not a valid http or https address"
    elif str(root).startswith("Tunnel connection failed"):
        reason = str(root)
    else:
        reason = "the connection ended early"
    if any(isinstance(cause, requests.exceptions.ProxyError) for cause in causes):
        reason = f"the proxy failed: {reason}"
    return FetchError(f"{redacted(url)}: {reason}", hint)


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
        if isinstance(cause, http.client.IncompleteRead):  # behind it may lie a failed int("")
            break
    return causes
