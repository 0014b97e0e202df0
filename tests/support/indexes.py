"""Small package indexes in a folder, served on loopback."""

import gzip
import hashlib
import io
import json
import lzma
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from pysequoia import SignatureMode, Tsk, sign

ARCHIVE_KEY = Tsk.generate("archive")


def signed(text, key=ARCHIVE_KEY, mode=SignatureMode.CLEAR):
    return sign(key.signer(), text, mode=mode)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:xz", preset=0) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Site:
    def __init__(self, root, url):
        self.root, self.url = root, url
        self.mirrors = {kind: f"{url}/{kind}" for kind in ("pypi", "conda", "debian")}

    def put(self, name, data):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return f"{self.url}/{name}"

    def wheel(self, package, version, tag="py3-none-manylinux2014_x86_64", *, data=b"", **marks):
        """List a wheel in the simple index, and return its hash."""
        name = f"{package.replace('-', '_')}-{version}-{tag}.whl"
        data = data or zipped({f"nvidia/cu13/{package}.txt": name})
        self.put(f"pypi/{package}/{name}", data)
        fragment = "" if marks.get("unhashed") else f"#sha256={sha256(data)}"
        yanked = " data-yanked" if marks.get("yanked") else ""
        with (self.root / "pypi" / package / "index.html").open("a") as page:
            page.write(f'<a href="{name}{fragment}"{yanked}>{name}</a>\n')
        return sha256(data)

    def wheel_set(self, package, version, requirements, extras=()):
        lines = ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in extras]
        lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
        data = zipped({f"{package}-{version}.dist-info/METADATA": "\n".join(lines)})
        self.wheel(package, version, "py3-none-any", data=data)

    def channel(self, packages):
        """{"[noarch/]NAME VERSION": dependencies}"""
        records = {"linux-64": {}, "noarch": {}}
        for key, depends in packages.items():
            subdir, _, package = key.rpartition("/")
            name, version = package.split()
            records[subdir or "linux-64"][f"{name}-{version}-0.conda"] = {
                "name": name,
                "version": version,
                "build": "0",
                "build_number": 0,
                "depends": depends,
                "sha256": sha256(package.encode()),
                "size": 1,
                "license": "MIT",
            }
        for subdir, own in records.items():
            self.put(f"conda/{subdir}/repodata.json", json.dumps({"packages.conda": own}).encode())

    def apt(
        self,
        packages,
        folder="debian/dists/stable",
        index="main/binary-amd64/Packages.xz",
        files=None,
    ):
        """{"NAME VERSION": further fields}; `files` has their contents, by the same keys."""
        paragraphs = []
        for key, fields in packages.items():
            name, version = key.split()
            data = files[key] if files else key.encode()
            if files:
                self.put(f"{folder.partition('/dists/')[0]}/pool/{name}_{version}.deb", data)
            paragraphs.append(
                f"Package: {name}\nVersion: {version}\nFilename: pool/{name}_{version}.deb\n"
                f"SHA256: {sha256(data)}\nSize: {len(data)}\n{fields}".strip()
            )
        compress = lzma.compress if index.endswith(".xz") else gzip.compress
        data = compress("\n\n".join(paragraphs).encode())
        self.put(f"{folder}/{index}", data)
        release = f"SHA256:\n {sha256(data)} {len(data)} {index}\n".encode()
        self.put(f"{folder}/Release", release)
        self.put(f"{folder}/InRelease", signed(release))
        return release

    def redist(self, keys, platform="linux-x86_64"):
        index = {"release_date": "2026-01-01", "release_label": "13.3.0"}
        for key in keys:
            stem = f"{key}-{platform}-13.3.1-archive"
            data = tarred({f"{stem}/LICENSE": key, f"{stem}/include/{key}.h": key})
            self.put(f"redist/{key}/{stem}.tar.xz", data)
            archive = {
                "relative_path": f"{key}/{stem}.tar.xz",
                "sha256": sha256(data),
                "size": str(len(data)),
            }
            index[key] = {"name": key, "version": "13.3.1", platform: archive}
        return self.put("redist/redistrib_13.3.0.json", json.dumps(index).encode())


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@contextmanager
def serve(root):
    root.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Site(root, f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
