"""Keep what pip has installed, such as a torch, once for all checkouts.

A site is a virtual environment less what ties it to a Python or a path: `lib/pythonX.Y/` holds its
packages, and `bin/` its scripts.
"""

import csv
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from gpuyard import process
from gpuyard.errors import FetchError, ToolchainError
from gpuyard.files import file_lock, listing, remove
from gpuyard.offline import network_closer
from gpuyard.store.download.settings import pip_settings
from gpuyard.store.folders import MANIFEST
from gpuyard.store.manifest import Manifest, write_manifest
from gpuyard.store.store import Store

_PLACES = ("index-url", "extra-index-url", "find-links", "no-index")
# pip starts a script through the shell if its Python's path is long, or holds a space.
_SHEBANG = re.compile(rb"#!(/\S*/bin/python\S*|/bin/sh\n'''exec' .*\n' ''')\n")
_FOR_ANY_PYTHON = re.compile(r"(?m)^Tag: py3-none-(?!any\b)")


def site_packages(site: Path) -> Path:
    return next(site.glob("lib/python*/site-packages"))


def index_digest() -> str:
    """Identify where pip looks for packages. Credentials change, and so do not count."""
    settings = pip_settings()
    return digest([re.sub(r"//[^/\s]*@", "//", settings.get(name, "")) for name in _PLACES])


def digest(*values: object) -> str:
    return sha256(ascii(values).encode()).hexdigest()[:16]


def stored_site(store: Store, name: str, fill: Callable[[Path], None]) -> Path:
    """Return the site of that name. If it is missing, `fill` makes it in an empty folder."""
    folders = store.folders
    if not store.hold((site := folders.sites / name) / MANIFEST):
        waiting = partial(store.reporter.note, f"waiting for another install of {name}")
        with folders.writing(waiting), file_lock(folders.locks / name, waiting):
            if not (site / MANIFEST).exists():
                folders.sites.mkdir(exist_ok=True)
                with folders.staged(site) as staging:
                    fill(staging)
                    write_manifest(staging, Manifest())
            store.hold(site / MANIFEST)
    return site


def make_environment(python: str, folder: Path) -> Path:
    """Make an empty virtual environment, and return its Python."""
    ran = process.run([python, "-I", "-m", "venv", "--without-pip", folder])
    if ran.returncode:
        raise ToolchainError(
            f"{python} cannot make a virtual environment: {ran.stderr.strip()}",
            "choose a Python that has the venv module",
        )
    return folder / "bin" / "python"


def share_libraries(site: Path, environment: Path) -> None:
    """Hard-link a site's binary packages that serve any Python, such as torch's GPU libraries.

    pip then finds them installed. It replaces those that do not fit, and never writes to a file.
    """
    from importlib import metadata  # slow to import, and most builds install no torch

    source, target = site_packages(site), site_packages(environment)
    for package in metadata.distributions(path=[str(source)]):
        if not _FOR_ANY_PYTHON.search(package.read_text("WHEEL") or ""):
            continue
        # Not `package.files`, which from Python 3.12 hides the files that are missing.
        names = [Path(it[0]) for it in csv.reader((package.read_text("RECORD") or "").splitlines())]
        try:
            for name in names:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):  # a namespace's `__init__.py` is in many
                    os.link(source / name, target / name)
        except OSError:  # a file is missing, or cannot be linked: pip installs the package
            for name in names:
                if name.parts[0].endswith(".dist-info"):
                    remove(target / name.parts[0])


def detach(folder: Path) -> None:
    """Turn a virtual environment into a site."""
    for path in [folder / "pyvenv.cfg", folder / "lib64", folder / ".gitignore"]:
        remove(path)
    for path in listing(folder / "bin"):
        if path.is_symlink() or path.name.lower().startswith("activate"):
            path.unlink()
        elif path.is_file() and (shebang := _SHEBANG.match(text := path.read_bytes())):
            path.write_bytes(b"#!/usr/bin/env python\n" + text[shebang.end() :])
    for note in site_packages(folder).glob("*.dist-info/direct_url.json"):
        note.unlink()  # it names the path or the address that the wheel came from


def run_pip(store: Store, python: str | Path, arguments: Sequence[str], task: str) -> str:
    """Run gpuyard's pip for another Python, with the user's settings, and return its output."""
    settings = pip_settings()
    # So that `pip index` looks where `pip install` does.
    places = {
        f"PIP_{it.upper().replace('-', '_')}": settings[it] for it in _PLACES if it in settings
    }
    # Not in a cell's environment: what comes as source is for this machine.
    env = {**os.environ, **places, "PYTHONPATH": "", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    env |= {"PIP_USER": "0", "PIP_QUIET": "0"} | ({"PIP_NO_INDEX": "1"} if store.offline else {})
    ran = process.run(
        [sys.executable, "-P", "-m", "pip", "--python", python, "--no-input", *arguments],
        env=env,
        before_exec=network_closer() if store.offline else None,
    )
    if ran.returncode:
        conflict = re.findall(r"(?m)^The conflict is caused by:\n(?: +.*\n)+", ran.stdout)
        lines = [line for line in ran.stderr.splitlines() if not line.startswith("WARNING")]
        lines = [line[:400] for line in [*lines[-10:], *"".join(conflict).splitlines()]]
        raise FetchError(
            "\n  | ".join([f"pip cannot {task}:", *lines]),
            "run it once without --offline, or set PIP_FIND_LINKS"
            if store.offline
            else "check those versions, and pip's index settings",
        )
    return ran.stdout
