"""Find a Python by its version: the machine's own, or else a pinned one."""

import shutil
from pathlib import Path

from gpuyard.errors import ToolchainError
from gpuyard.model.catalog import Catalog
from gpuyard.model.paths import user_path
from gpuyard.model.rows import HOST_PLATFORM
from gpuyard.model.wheels import parse_python
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store
from gpuyard.toolchain.python import Python, active_python, describe

SDK = "python"


def find_python(asked: str, catalog: Catalog, store: Store) -> Python:
    """Take a path, X.Y or X.Yt: the active Python if it fits, else PATH's, else a pinned one."""
    if "/" in asked:
        return describe(user_path(asked).absolute())
    name = parse_python(asked)
    if python := _machines_python(name):
        return python
    if not (request := pinned_request(name, catalog)):
        pinned = catalog.versions(SDK)
        raise ToolchainError(
            f"no Python {name} with its headers is active, on PATH or pinned",
            f"put python{name} on PATH, give its path, or take one of {', '.join(pinned)}",
        )
    (prefix,) = store.fetch([request])
    return describe(prefix / "bin" / f"python{name}")


def default_python(catalog: Catalog, store: Store) -> Python:
    return find_python(describe(active_python()).name, catalog, store)


def pinned_request(name: str, catalog: Catalog) -> PrefixRequest | None:
    is_pinned = name in catalog.versions(SDK) and any(
        row.platform in ("", HOST_PLATFORM) for row in catalog.rows(SDK, name)
    )
    return PrefixRequest(catalog.resolve(SDK, name)) if is_pinned else None


def can_find_python(name: str, catalog: Catalog) -> bool:
    return bool(pinned_request(name, catalog) or _machines_python(name))


def _machines_python(name: str) -> Python | None:
    for path in filter(None, [active_python(), shutil.which(f"python{name}")]):
        try:
            python = describe(Path(path))
        except ToolchainError:  # such as a version manager's shim
            continue
        if python.name == name and (python.torch or Path(python.include, "Python.h").is_file()):
            return python
    return None
