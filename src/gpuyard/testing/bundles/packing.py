"""Write a bundle."""

import hashlib
import json
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import gpuyard
from gpuyard.errors import ConfigError
from gpuyard.files import replacing
from gpuyard.testing.bundles.contents import Contents
from gpuyard.testing.runner.bundle_format import FORMAT, MANIFEST, Manifest
from gpuyard.testing.runner.plan import Plan

_SOURCE = Path(gpuyard.__file__).parent
_ENTRY = _SOURCE / "testing/runner/bundle_entry.py"
_RUNNER = {
    "": "errors events",
    "model": "archs versions",
    "audit": "verdict",
    "testing": "plugin",
    "testing/runner": "*",
    "vendors": "",
    "vendors/cuda": "archs compat devices",
    "vendors/rocm": "archs compat devices",
}
# A zip file is read from its end. Python takes one that has lost its end for a script, stops at
# this unclosed quote, and shows the line.
_HEADER = b"""#!/usr/bin/env python3
"error: this bundle is truncated or damaged; copy it again
"""
_DIGEST_SIZE = 64


def write_bundle(output: Path, plan: Plan, contents: Contents) -> None:
    """The same inputs give the same bytes. Nothing appears at `output` until it is whole."""
    if output.exists() and not output.is_file():
        raise ConfigError(f"--output: {output} is not a regular file", "name a file")
    with replacing(output) as draft, draft.open("w+b") as file:
        file.write(_HEADER)
        _write_archive(file, plan, _runner_files() | contents.files, contents.links)
        file.truncate(file.seek(0, 2) - _DIGEST_SIZE)
        file.seek(0)
        file.write(hashlib.file_digest(file, "sha256").hexdigest().encode())
        draft.chmod(0o755)


def _runner_files() -> dict[str, Path]:
    return {
        str(path.relative_to(_SOURCE.parent)): path
        for package, modules in _RUNNER.items()
        for module in ("__init__", *modules.split())
        for path in (_SOURCE / package).glob(f"{module}.py")
    }


def _write_archive(
    file: BinaryIO, plan: Plan, files: Mapping[str, Path], links: Mapping[str, str]
) -> None:
    with ZipFile(file, "w") as archive:
        archive.comment = bytes(_DIGEST_SIZE)
        archive.writestr(_member("__main__.py", ZIP_STORED), _ENTRY.read_bytes())
        hashes = {name: _add(archive, name, path) for name, path in sorted(files.items())}
        manifest = Manifest(format=FORMAT, plan=plan, files=hashes, links=dict(links))
        archive.writestr(_member(MANIFEST), json.dumps(manifest, indent=1, sort_keys=True))


def _member(name: str, compression: int = ZIP_DEFLATED, mode: int = 0o644) -> ZipInfo:
    member = ZipInfo(name)
    member.compress_type = compression
    member.external_attr = (stat.S_IFREG | mode) << 16
    return member


def _add(archive: ZipFile, name: str, path: Path) -> str:
    status = path.stat()
    member = _member(name, mode=0o755 if status.st_mode & stat.S_IXUSR else 0o644)
    member.file_size = status.st_size
    with path.open("rb") as source, archive.open(member, "w") as target:
        shutil.copyfileobj(source, target, 1 << 20)
        source.seek(0)
        return hashlib.file_digest(source, "sha256").hexdigest()
