"""Have Python import the modules in one folder before any other copy of them.

A place on sys.path is not enough: pytest puts the source's folder first, where the compiled
modules are missing, and an editable install has a finder that comes before all folders.
`develop` copies this file into the user's environment, so it imports nothing of gpuyard.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _Finder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] in getattr(sys, "stdlib_module_names", ()):
            return None
        folders = [self._folder] if path is None else path
        own = [it for it in folders if f"{it}/".startswith(f"{self._folder}/")]
        spec = PathFinder.find_spec(name, own) if own else None
        return spec if spec and spec.origin else None  # a namespace package has other parts too


def prefer(folder: str) -> None:
    sys.meta_path.insert(0, _Finder(folder))
