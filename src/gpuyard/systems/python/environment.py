"""Give a back end a virtual environment with its project's build requirements."""

import hashlib
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard import process
from gpuyard.errors import ConfigError, FetchError
from gpuyard.files import file_lock, remove
from gpuyard.offline import network_closer
from gpuyard.store.sites import make_environment
from gpuyard.store.store import Store
from gpuyard.systems.python import hooks
from gpuyard.toolchain.python import Python, Torch

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_HOOKS = "_gpuyard_hooks"


def build_environment(
    store: Store, python: Python, requires: Collection[str], torch: Torch | None
) -> Path:
    """Return its Python. All checkouts share it, so that a later build needs no index."""
    wanted = sorted({text for text in requires if not (torch and _name(text) == "torch")})
    text = Path(hooks.__file__).read_text("utf-8")
    inputs = ascii([python.executable, python.build, python.site_packages, wanted, torch, text])
    name = f"python-{python.name}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    folder = store.home / "toolchains" / name  # where `gc` goes by the last use
    if not (ready := folder / "ready").exists():
        with store.folders.disk_errors():
            folder.parent.mkdir(exist_ok=True)
            with file_lock(folder.with_name("python.lock")):
                if not ready.exists():
                    _create(folder, python, text, with_own_packages=bool(torch))
                    _install(store, folder / "bin" / "python", wanted)
                    ready.touch()
    elif os.access(folder, os.W_OK):
        os.utime(folder)
    return folder / "bin" / "python"


def unmet_torch(requires: Collection[str], torch: Torch) -> list[str]:
    """List the requirements that ask for another torch than the one to build for."""
    asked = (_parsed(text) for text in requires if _name(text) == "torch")
    return [str(it) for it in asked if not it.marker and torch.version not in it.specifier]


def run_pip(python: str | Path, *arguments: str, offline: bool = False) -> str:
    """Have gpuyard's pip install for another Python. Return what it says if it fails."""
    argv = [sys.executable, "-P", "-m", "pip", "--python", str(python), "install", "--no-input"]
    # Not in a cell's environment: a back end that comes as source is for this machine.
    ran = process.run(
        [*argv, "--disable-pip-version-check", *(["--no-index"] if offline else []), *arguments],
        env={**os.environ, "PYTHONPATH": ""},
        before_exec=network_closer() if offline else None,
    )
    lines = ran.stderr.splitlines()[-10:] or [f"exit code {ran.returncode}"]
    return "".join(f"\n  | {line}" for line in lines) if ran.returncode else ""


def _create(folder: Path, python: Python, hooks_text: str, *, with_own_packages: bool) -> None:
    remove(folder)
    make_environment(python.executable, folder)
    for packages in folder.glob("lib/python*/site-packages"):
        (packages / f"{_HOOKS}.py").write_text(hooks_text, "utf-8")
        lines = [f"import {_HOOKS}; {_HOOKS}.install()\n"]
        if with_own_packages:  # an extension is compiled against the very torch that will load it
            lines += [f"import site; site.addsitedir({it!a})\n" for it in python.site_packages]
        (packages / "gpuyard.pth").write_text("".join(lines))


def _install(store: Store, python: Path, wanted: list[str]) -> None:
    if not wanted:
        return
    store.reporter.note(f"installing {', '.join(map(_name, wanted))}")
    if failure := run_pip(python, "--", *wanted, offline=store.offline):
        raise FetchError(
            f"pip cannot install {', '.join(wanted)}:{failure}",
            "build once without --offline, or set PIP_FIND_LINKS"
            if store.offline
            else "check [build-system] in pyproject.toml, and pip's settings",
        )


def _name(text: str) -> str:
    return _parsed(text).name.lower()


def _parsed(text: str) -> "Requirement":
    # Slow to import, and every build loads this module.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise ConfigError(
            f'the build requirement "{text}" is not valid: {str(error).splitlines()[0]}',
            "correct [build-system] in pyproject.toml",
        ) from None
