"""Check the headers that the compiler really opened against the [[include]] rules."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from pathlib import Path

from gpuyard.model.config import FOREIGN_TOOLKIT, IncludeRule
from gpuyard.model.libraries import known_libraries
from gpuyard.model.workspace import Workspace
from gpuyard.toolchain.protocol import Toolchain

# These hold much else besides any toolkit that was installed into them.
_SHARED_FOLDERS = (Path("/usr/include"), Path("/usr/local/include"))


@dataclass(frozen=True)
class Violation:
    """The first header with which a source breaks a rule."""

    rule: str
    source: Path
    header: Path
    problem: str


@dataclass(frozen=True)
class IncludeReport:
    sources: int
    # For each rule, how many sources opened a header that it covers.
    uses: dict[str, int]
    violations: list[Violation]


def check_includes(
    policy: "IncludePolicy", opened: Iterable[tuple[Path, Iterable[Path]]]
) -> IncludeReport:
    """Check each source in `opened` with the files that the compiler opened for it."""
    compiled = [
        (source, [path for path in map(_real, files) if path != _real(source)])
        for source, files in opened
    ]
    uses: Counter[str] = Counter({rule.name: 0 for rule in policy.rules})
    violations: dict[tuple[str, Path], Violation] = {}
    for source, headers in compiled:
        uses.update({rule.name for header in headers for rule in policy.covering(header)})
        for header in headers:
            for rule, problem in policy.problems(source, header):
                violations.setdefault((rule, source), Violation(rule, source, header, problem))
    return IncludeReport(len(compiled), dict(uses), list(violations.values()))


@cache
def _real(path: str | Path) -> Path:
    """Folders are resolved, but not a header's own name, by which the rules know it."""
    return Path(path).parent.resolve() / Path(path).name


def _pattern(globs: Iterable[str]) -> re.Pattern[str]:
    """`*` also matches `/`, and a name that ends in `/` stands for all below it."""
    forward = [glob.replace("\\", "/").removeprefix("./") for glob in globs]
    return re.compile("|".join(translate(g + "*" * g.endswith("/")) for g in forward) or "(?!)")


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


class IncludePolicy:
    """The rules for one cell, given the files of its third-party libraries."""

    def __init__(
        self, workspace: Workspace, toolchain: Toolchain, prefix: Path, from_recipes: Iterable[Path]
    ) -> None:
        backend = toolchain.cell.backend
        self.rules = [rule for rule in workspace.config.include if backend.is_among(rule.vendors)]
        self._root = workspace.root
        self._markers = toolchain.markers
        self._vendored = {
            rule: (workspace.root / rule.vendored).resolve() for rule in self.rules if rule.vendored
        }
        self._headers = {rule: _pattern(rule.headers) for rule in self.rules}
        self._users = {rule: _pattern(rule.only) for rule in self.rules if rule.only is not None}
        sdks = [path.resolve() for path in (toolchain.root, *toolchain.sdks.values()) if path]
        self._pinned = sdks
        self._from_recipes = set(map(_real, from_recipes))
        self._allowed = [*sdks, *self._vendored.values(), prefix.resolve()]
        sources = [package.source.resolve() for package in workspace.packages(backend)]
        self._tops = {workspace.root, *sources, *self._allowed}
        self.covering = cache(self._covering)
        self._other_toolkit = cache(self._find_other_toolkit)

    def problems(self, source: Path, header: Path) -> Iterator[tuple[str, str]]:
        for rule in self.covering(header):
            if rule.sdk and not (_within(header, self._pinned) or header in self._from_recipes):
                yield rule.name, "it must come from a pinned SDK"
            elif rule.vendored and not header.is_relative_to(self._vendored[rule]):
                yield rule.name, f"it must come from {rule.vendored}"
            elif rule in self._users and not self._users[rule].match(self._name(source)):
                yield rule.name, f"only {', '.join(rule.only or ['no source'])} may use it"
        if folder := self._other_toolkit(header):
            yield FOREIGN_TOOLKIT, f"{folder} is not the pinned toolkit"

    def _name(self, source: Path) -> str:
        return os.path.relpath(source, self._root)

    def _covering(self, header: Path) -> Sequence[IncludeRule]:
        """By any end of its path, up to the package, SDK or repository that it lies in."""
        names = []
        for folder in header.parents:
            names.append(str(header.relative_to(folder)))
            if folder in self._tops:
                break
        return [rule for rule in self.rules if any(map(self._headers[rule].match, names))]

    def _find_other_toolkit(self, header: Path) -> Path | None:
        if _within(header, self._allowed):
            return None
        for folder in header.parents:
            if _holds_toolkit(folder, self._markers):
                is_shared = folder in _SHARED_FOLDERS or folder in self._tops
                return folder if not is_shared or self._is_vendors(header, folder) else None
        return None

    def _is_vendors(self, header: Path, folder: Path) -> bool:
        name = str(header.relative_to(folder))
        return any(name == library.header for library in known_libraries().values()) or any(
            (sdk / "include" / name).exists() for sdk in self._pinned
        )


@cache
def _holds_toolkit(folder: Path, markers: Sequence[str]) -> bool:
    return any(any(folder.glob(marker)) for marker in markers if marker.endswith(".h"))
