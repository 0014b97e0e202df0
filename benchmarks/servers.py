"""Servers on loopback: a Redis for shared caches, and a slow link to the archives."""

import re
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.scratch import ROOT, Scratch

_CHUNK = 1 << 18


@contextmanager
def redis(scratch: Scratch) -> Iterator[str]:
    """Yield the URL of an empty one."""
    _, fetched = scratch.task(ROOT / "ci/tools", "fetch-sdks", "--only", "test-tools")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    program = Path(fetched["sdks"][0]["path"], "bin/redis-server")
    argv = [str(program), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as server:
        try:
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


@dataclass
class Link:
    url: str = ""
    sent: int = 0
    free_at: float = 0.0


@contextmanager
def slow_link(archives: Path, bytes_per_second: float) -> Iterator[Link]:
    """Serve /SHA256 and /SHA256/NAME. All connections share the rate."""
    link, lock = Link(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            self._file = archives / self.path.split("/")[1]
            size = self._file.stat().st_size
            # Without ranges, uv would download each wheel once more for its metadata.
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            self._start = int(asked[1]) if asked else 0
            self._end = min(int(asked[2]) + 1, size) if asked and asked[2] else size
            self.send_response(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {self._start}-{self._end - 1}/{size}")
            self.send_header("Accept-Ranges", "bytes")
            self.send_header("Content-Length", str(self._end - self._start))
            self.end_headers()

        def do_GET(self) -> None:
            self.do_HEAD()
            with self._file.open("rb") as file:
                file.seek(self._start)
                while chunk := file.read(min(_CHUNK, self._end - file.tell())):
                    with lock:
                        # A little credit, or every late wake-up would lower the rate.
                        start = max(link.free_at, time.monotonic() - 0.05)
                        link.free_at = due = start + len(chunk) / bytes_per_second
                        link.sent += len(chunk)
                    time.sleep(max(0, due - time.monotonic()))
                    self.wfile.write(chunk)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        link.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield link
        finally:
            server.shutdown()
