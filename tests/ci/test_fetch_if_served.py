"""`.ci/run` may skip ROCm only when its files have left Debian's pool."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "ci/fetch-if-served"
CONFIG = f"""
[[sdk]]
name = "gone"
version = "1"
sha256 = "{"0" * 64}"
registry = {{ kind = "debian", package = "gone", file = "pool/main/g/gone/gone_1_all.deb" }}
"""


@pytest.mark.parametrize(
    ("answers", "code"),
    [
        ({}, 77),
        ({"debian": 403}, 3),
        ({"debian": 200}, 3),
        ({"second": 403}, 3),
        ({"archive": 200}, 3),
        ({"Release": 404}, 3),
    ],
    ids=["gone", "forbidden", "wrong file", "another fails", "wrong snapshot", "mistyped mirror"],
)
def test_only_a_file_that_left_the_pool_is_a_reason_to_skip(repo, tmp_path, answers, code):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, site, *_, name = self.path.split("/")
            is_release = name == "Release"
            self.send_response(answers.get(name, 200) if is_release else answers.get(site, 404))
            self.end_headers()
            self.wfile.write(b"other bytes")

    repo.write({"gpuyard.toml": CONFIG})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        site = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "GPUYARD_HOME": str(tmp_path / "store"),
            "GPUYARD_MIRROR_DEBIAN": f"{site}/debian {site}/second",
            "GPUYARD_MIRROR_DEBIAN_SNAPSHOT": f"{site}/archive/debian/20260101T000000Z",
        }
        command = [SCRIPT, sys.executable, "-m", "gpuyard", "fetch-sdks", "--only", "gone"]
        done = subprocess.run(
            command, cwd=repo.root, env=os.environ | settings, capture_output=True, text=True
        )
        server.shutdown()
    assert done.returncode == code, done.stdout
