"""Tiny Conan recipes, and a real conan_server on loopback."""

import hashlib
import io
import os
import socket
import subprocess
import sys
import tarfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
USER, PASSWORD = "builder", "s3cret-word"
LOGIN = {"CONAN_LOGIN_USERNAME": USER, "CONAN_PASSWORD": PASSWORD}


def write_archive(folder, files):
    """A .tar.gz with one top folder, named by its hash as in a store or mirror."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            content = textwrap.dedent(text).encode()
            member = tarfile.TarInfo(f"top/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / hashlib.sha256(buffer.getvalue()).hexdigest()
    path.write_bytes(buffer.getvalue())
    return path


def header_recipe(name, *body, header=None):
    """Packages one header. Each build appends its name to $TMPDIR/built, if that exists."""
    text = f"""
        import os
        from conan import ConanFile
        from conan.tools.files import copy, get, save

        class Recipe(ConanFile):
            name = "{name}"
            license = "MIT"
            settings = "build_type"
            options = {{"flavour": ["ANY"]}}
            default_options = {{"flavour": "plain"}}
            {"; ".join(body)}

            def source(self):
                if self.conan_data:
                    get(self, **self.conan_data["sources"][self.version], strip_root=True)

            def build(self):
                path = os.path.join(os.environ.get("TMPDIR", ""), "built")
                with open(path if os.path.exists(path) else os.devnull, "a") as record:
                    print(self.name, file=record)

            def package(self):
                include = os.path.join(self.package_folder, "include")
                copy(self, "*.h", self.source_folder, include)
                save(self, os.path.join(include, "{header or name}.h"), str(self.options.flavour))
                save(self, os.path.join(self.package_folder, "licenses", "LICENSE"), "MIT")
    """
    return {f"third_party/{name}/conanfile.py": text}


def origins(result):
    """Where each third-party library of a `build --json` came from."""
    (cell,) = result.json["cells"]
    return {library["name"]: library["origin"] for library in cell["third_party"]}


def plain_conan(home, *arguments, cwd=None, succeeds=True, remote=""):
    """The stock `conan` command in a stock home, which never asks its default remote."""
    where = f"--remote={remote}" if remote else "--no-remote"
    done = subprocess.run(
        [sys.executable, "-m", "conans.conan", *map(str, arguments), where],
        cwd=cwd,
        env=os.environ | {"CONAN_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, done.stderr[-4000:]
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


_SERVER_CONF = """
[server]
jwt_secret: {secret}
jwt_expire_minutes: 120
ssl_enabled: False
port: {port}
public_port:
host_name: 127.0.0.1
authorize_timeout: 1800
disk_storage_path: ./data
disk_authorize_timeout: 1800
updown_secret: {secret}
[write_permissions]
*/*@*/*: {user}
[read_permissions]
*/*@*/*: *
[users]
{user}: {password}
"""
# The conan_server command itself listens on every interface.
_SERVE = """
import sys
from conans.server.launcher import ServerLauncher
ServerLauncher(server_dir=sys.argv[1]).server.run(host="127.0.0.1")
"""


@contextmanager
def conan_server(folder):
    """Yields its URL. Anyone may read, and only USER may write."""
    port = free_port()
    folder.mkdir(parents=True)
    (folder / "server.conf").write_text(
        _SERVER_CONF.format(secret=os.urandom(20).hex(), port=port, user=USER, password=PASSWORD)
    )
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([sys.executable, "-c", _SERVE, folder], stdout=log, stderr=log)
    try:
        while True:
            assert server.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()
