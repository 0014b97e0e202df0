"""Which files a bundle carries, and under which names."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.testing.runner.bundle_format import BUNDLE, HOME
from gpuyard.testing.runner.plan import CTest, Plan, moved

_LITTER = {"__pycache__", ".pytest_cache", ".hypothesis", ".git"}


@dataclass
class Contents:
    # Folders of this machine, each with its place in the bundle.
    places: Mapping[Path, str]
    # Never carried from, though they may lie in one of those.
    foreign: Sequence[Path] = ()
    files: dict[str, Path] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    def name_of(self, path: Path) -> str | None:
        """None for what belongs to the machine, as does a Python environment in the checkout."""
        roots = filter(path.is_relative_to, [*self.places, *self.foreign, Path(sys.prefix)])
        nearest = max(roots, key=lambda root: len(root.parts), default=None)
        if nearest is None or nearest not in self.places:
            return None
        return str(self.places[nearest] / path.relative_to(nearest))

    def add(self, path: Path) -> None:
        """A file, a link with its target, or all of a folder."""
        path = Path(os.path.normpath(path))
        name = self.name_of(path)
        if not name or name in self.files or name in self.links or not path.exists():
            return
        target = self.name_of(path.resolve()) if path.is_symlink() else None
        if target:
            self.links[name] = os.path.relpath(target, Path(name).parent)
            self.add(path.resolve())
        elif path.is_dir():
            for entry in sorted(path.iterdir()):
                if entry.name not in _LITTER:
                    self.add(entry)
        elif path.is_file():
            self.files[name] = path

    def add_tests(self, plan: Plan) -> None:
        prefix = Path(plan["prefix"])
        for suite in plan["suites"]:
            if suite["pytest_folder"]:
                self.add(Path(suite["pytest_folder"]))
            for path in {path for test in suite["ctests"] for path in _named_by(test)}:
                # A build folder that is named is a place to write to, not an input.
                if not (prefix.is_relative_to(path) or (path / "CMakeFiles").is_dir()):
                    self.add(path)

    def relocate(self, plan: Plan, home: Path) -> Plan:
        places = {str(root): f"{BUNDLE}/{name}" for root, name in self.places.items()}
        return moved(plan, {sys.prefix: sys.prefix, str(home): HOME} | places)


def _named_by(test: CTest) -> Iterator[Path]:
    """What exists of the paths in a test's command line, environment and required files."""
    properties = test["properties"]
    keys = ("REQUIRED_FILES", "ENVIRONMENT", "ENVIRONMENT_MODIFICATION")
    words: Iterable[str] = [*test["command"], *(w for key in keys for w in properties.get(key, ()))]
    for word in words:
        for part in filter(None, {word, *re.split("[=:;,]", word)}):
            path = Path(os.path.normpath(Path(properties.get("WORKING_DIRECTORY", "/"), part)))
            if os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a very long word
                yield path
