"""Unpack a bundle, checking each file against the manifest."""

import hashlib
import json
import os
import shutil
import zipfile
from pathlib import Path

from gpuyard.errors import RunError
from gpuyard.testing.runner.bundle_format import BUNDLE, FORMAT, HOME, MANIFEST, Manifest
from gpuyard.testing.runner.plan import Plan, moved

_AGAIN = "make it again with `gpuyard bundle`"


def unpack(bundle: Path, folder: Path) -> Plan:
    with zipfile.ZipFile(bundle) as archive:
        manifest: Manifest = json.loads(archive.read(MANIFEST))
        if manifest["format"] != FORMAT:
            raise RunError(f"{bundle} has format {manifest['format']}, not {FORMAT}", _AGAIN)
        for name, sha256 in manifest["files"].items():
            with archive.open(name) as source, _place(folder, name).open("w+b") as target:
                shutil.copyfileobj(source, target)
                target.seek(0)
                if hashlib.file_digest(target, "sha256").hexdigest() != sha256:
                    raise RunError(f"{bundle}: {name} differs from the manifest", _AGAIN)
                os.fchmod(target.fileno(), archive.getinfo(name).external_attr >> 16 & 0o755)
    for name, destination in manifest["links"].items():
        _place(folder, name).symlink_to(destination)
    return moved(manifest["plan"], {BUNDLE: str(folder), HOME: str(_home())})


def _place(folder: Path, name: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder):
        raise RunError(f"{name} would lie outside the bundle's folder", _AGAIN)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _home() -> Path:
    """As `gpuyard_home`, whose library a GPU machine may lack."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("GPUYARD_HOME") or f"{cache}/gpuyard").expanduser().resolve()
