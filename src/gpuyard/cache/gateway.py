"""Let ccache, which speaks only plain HTTP, reach an HTTPS server or an S3 bucket."""

import os
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from requests_aws4auth import AWS4Auth  # type: ignore[import-untyped]

from gpuyard.model.cache import Remote
from gpuyard.store.download.network import FAULTS, open_session

# Longer than ccache waits, so that it is ccache which reports a slow server.
_TIMEOUT_SECONDS = 6


@contextmanager
def gateway(remote: Remote) -> Iterator[str]:
    """Serve on loopback, and yield the URL. Its random path keeps other local users out."""
    base, auth = _bucket(remote) if remote.scheme == "s3" else (remote.url, None)
    with open_session() as client, _Server(client, base) as server:
        client.auth = auth
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{server.secret}"
        finally:
            server.shutdown()


def _bucket(remote: Remote) -> tuple[str, requests.auth.AuthBase | None]:
    env = os.environ
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL")
    base = f"{(endpoint or f'https://s3.{region}.amazonaws.com').rstrip('/')}/{remote.place}"
    key, secret = env.get("AWS_ACCESS_KEY_ID"), env.get("AWS_SECRET_ACCESS_KEY")
    if not (key and secret):
        return base, None
    return base, AWS4Auth(key, secret, region, "s3", session_token=env.get("AWS_SESSION_TOKEN"))


class _Server(ThreadingHTTPServer):
    def __init__(self, client: requests.Session, base: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.client = client
        self.base = base
        self.secret = secrets.token_hex(16)

    def handle_error(self, request: object, client_address: object) -> None:
        """ccache hangs up when it tires of waiting, and says so itself."""


class _Relay(BaseHTTPRequestHandler):
    server: _Server

    def _relay(self) -> None:
        secret, _, key = self.path[1:].partition("/")
        known = secrets.compare_digest(secret.encode(), self.server.secret.encode())
        if not known or not re.fullmatch(r"\w+(/\w+)*", key):
            self.send_error(HTTPStatus.FORBIDDEN)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = f"{self.server.base}/{key}"
        try:
            response = self.server.client.request(
                self.command, url, data=body, timeout=_TIMEOUT_SECONDS
            )
        except FAULTS:
            return  # ccache takes any status for a miss, but a closed connection for an error.
        if response.ok or response.status_code == HTTPStatus.NOT_FOUND:
            self.send_response(response.status_code)
            self.send_header("Content-Length", str(len(response.content)))
            self.end_headers()
            self.wfile.write(response.content)

    do_GET = do_HEAD = do_PUT = _relay

    def log_message(self, format: str, *args: object) -> None:
        pass
