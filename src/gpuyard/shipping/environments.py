"""Find the Pythons to build wheels for."""

import re
import shutil
from pathlib import Path

from gpuyard.errors import ConfigError, ToolchainError
from gpuyard.model.catalog import Catalog
from gpuyard.model.paths import user_path
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store
from gpuyard.toolchain.python import Python, active_python, describe

_SDK = "python"


def find_python(asked: str, catalog: Catalog, store: Store) -> Python:
    """Take a path or X.Y: the active Python if it fits, else one on PATH, else a pinned one."""
    if "/" in asked:
        return describe(user_path(asked).absolute())
    spelled = re.fullmatch(r"(?:python|c?py?)?(3)\.?(\d{1,2})(?:\.\d+)?", asked.strip().lower())
    if not spelled:
        raise ConfigError(f'--python "{asked}" is not a version', "write 3.12, or a Python's path")
    version = ".".join(spelled.groups())
    for path in filter(None, [active_python(), shutil.which(f"python{version}")]):
        try:
            python = describe(Path(path))
        except ToolchainError:  # such as a version manager's shim
            continue
        if python.version == version and (python.torch or _has_headers(python)):
            return python
    if version not in (pinned := catalog.versions(_SDK)):
        raise ToolchainError(
            f"no Python {version} with its headers is active, on PATH or pinned",
            f"put python{version} on PATH, give its path, or take one of {', '.join(pinned)}",
        )
    (prefix,) = store.fetch([PrefixRequest(catalog.resolve(_SDK, version))])
    return describe(prefix / "bin" / f"python{version}")


def default_python(catalog: Catalog, store: Store) -> Python:
    return find_python(describe(active_python()).version, catalog, store)


def _has_headers(python: Python) -> bool:
    return Path(python.include, "Python.h").is_file()
