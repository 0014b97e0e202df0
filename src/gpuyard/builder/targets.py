"""Find the package that has a CMake target, and build no more than that target needs.

A package's targets are known only once it is configured, for which all that it needs must be
installed. So packages are tried one at a time: first those that had the target last time.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from gpuyard.builder.package import PackageBuild
from gpuyard.errors import ConfigError, choices_hint


class TargetSearch:
    def __init__(
        self, targets: Sequence[str], builds: Sequence[PackageBuild], named: Collection[str]
    ) -> None:
        """Look in each of the `named` packages; with none, in `builds` until all are found."""
        self.built: dict[str, dict[str, list[Path]]] = {}  # files, by package and target
        self.known: set[str] = set()  # the targets of the packages that were tried
        self._targets = list(dict.fromkeys(targets))
        self._tries_all = bool(named)
        self._waiting = [build for build in builds if not named or build.package.name in named]

    def missing(self) -> list[str]:
        return [name for name in self._targets if name not in self.known]

    def next_package(self) -> PackageBuild | None:
        missing = set(self.missing())
        if not (self._waiting and (missing or self._tries_all)):
            return None
        build = min(self._waiting, key=lambda it: missing.isdisjoint(it.state.targets))
        self._waiting.remove(build)
        return build

    def try_package(self, build: PackageBuild) -> None:
        if found := build.run_targets(self._targets if self._tries_all else self.missing()):
            self.built[build.package.name] = found
        self.known.update(build.state.targets)


def require_targets(targets: Sequence[str], searches: Collection[TargetSearch]) -> None:
    """Fail if no cell has one of the targets."""
    known = sorted({name for search in searches for name in search.known})
    for name in targets:
        if name not in known:
            hint = choices_hint(name, known) if known else "the packages define no target at all"
            raise ConfigError(f'--target: the CMake target "{name}" does not exist', hint)
