"""The steps of one cell's build, and its result."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuyard.builder import runtimes, third_party
from gpuyard.builder.auditing import compare_archs, partial_files, read_archs
from gpuyard.builder.package import PackageBuild, Shared
from gpuyard.builder.prefix import Prefix
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import Artifact, BuiltCell, ThirdParty
from gpuyard.builder.selection import Selection, build_system
from gpuyard.builder.snapshot import watched_folders
from gpuyard.builder.staleness import SignatureCache, some
from gpuyard.builder.state import PackageState, ThirdPartyState, read_state, state_file
from gpuyard.builder.targets import TargetSearch
from gpuyard.builder.turns import Turns
from gpuyard.builder.watching import Watcher
from gpuyard.editors.links import serve_editors
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.execution.scheduler import Step
from gpuyard.files import listing, remove
from gpuyard.model.config import FILE_NAME
from gpuyard.model.workspace import Workspace, gpuyard_home
from gpuyard.systems.cmake.commands import VENDORED_FIRST
from gpuyard.toolchain.libstdcxx import split_state

# A cell's name, and a package's name or THIRD_PARTY.
Key = tuple[str, str]
THIRD_PARTY = "third-party libraries"


def watcher_for(workspace: Workspace, selections: Iterable[Selection]) -> Watcher:
    packages = [package for selection in selections for package in selection.packages]
    folders = partial(watched_folders, workspace.root, packages, gpuyard_home())
    return Watcher(folders, workspace.root / FILE_NAME)


class CellBuild:
    def __init__(
        self, context: CellContext, selection: Selection, request: BuildRequest, watcher: Watcher
    ) -> None:
        self._context, self._request, self._recipes = context, request, selection.recipes
        self._third_party: list[ThirdParty] = []
        self._signatures = SignatureCache()
        _remove_dropped_packages(context.folder, selection.all_names)
        self._conan = read_state(state_file(context.folder), ThirdPartyState)
        self._states = {
            name: read_state(state_file(context.folder, name), PackageState)
            for name in selection.all_names
        }
        installed = {third_party.owner(n): it.installed for n, it in self._conan.libraries.items()}
        installed |= {name: state.installed for name, state in self._states.items()}
        self._runtimes = runtimes.Runtimes(context.toolchain, context.prefix, installed.values())
        self._prefix = Prefix(context.prefix, {runtimes.OWNER: self._runtimes.found, **installed})
        self._needs: dict[str, set[str]] = {}
        for package in selection.packages:
            direct = {*package.needs, *([THIRD_PARTY] if package.recipes else [])}
            self._needs[package.name] = direct.union(*(self._needs[n] for n in package.needs))
        shared = Shared(context, self._prefix, Turns(), watcher, request.explain)
        self._packages = [
            PackageBuild(
                shared,
                package,
                build_system(package)(context, package),
                self._states[package.name],
                partial(self._needed_files, package.name),
            )
            for package in selection.packages
        ]
        self.search = TargetSearch(request.targets, self._packages, request.packages)
        self._needed_by_targets: set[str] = set()

    def steps(self) -> dict[Key, Step[Key]]:
        cell, extras = self._context.cell.name, self._request.extra_targets
        steps: dict[Key, Step[Key]] = {(cell, THIRD_PARTY): Step([], self._provide)}
        for build in self._packages:
            package = build.package
            needs = [*package.needs, *([THIRD_PARTY] if package.recipes else [])]
            steps[cell, package.name] = Step(
                needs=[(cell, need) for need in needs],
                work=partial(self._build, build),
                is_done=partial(build.is_up_to_date, self._signatures, with_extra_targets=extras),
            )
        return steps

    def next_target_steps(self) -> dict[Key, Step[Key]]:
        """Plan to try one more package for the targets, after all that it needs."""
        if not (build := self.search.next_package()):
            return {}
        name = build.package.name
        new = self._needs[name] - self._needed_by_targets
        self._needed_by_targets |= new
        steps = self.steps()
        key = (self._context.cell.name, name)
        steps[key] = Step(steps[key].needs, partial(self.search.try_package, build))
        return {
            key: replace(step, needs=[need for need in step.needs if need[1] in new])
            for key, step in steps.items()
            if key[1] in {name, *new}
        }

    def serve_editors(self) -> None:
        serve_editors(self._context.folder, self._context.files, VENDORED_FIRST)

    def result(self) -> BuiltCell:
        """Check the prefix, and compare its binaries with the cell's architectures."""
        context, cell = self._context, self._context.cell
        self._runtimes.settle(
            self._prefix, [*self._conan.libraries.values(), *self._states.values()]
        )
        libraries = [third_party.owner(library.name) for library in self._third_party]
        # Each owner's files were checked before its step, and only a command changes another's.
        exposed = [*libraries, *self._needs] if context.ran_commands else []
        try:
            self._prefix.require_agreement(exposed)
        except BuildError:
            for build in self._packages:  # or the one that wrote last would pass next time
                build.distrust()
            raise
        artifacts = []
        for library in self._third_party:
            artifacts += compare_archs(cell, library.name, library.state.binaries)
        for package, state in ((build.package, build.state) for build in self._packages):
            exempt = partial_files(package.partial, context.prefix, context.package_folder(package))
            artifacts += compare_archs(cell, package.name, state.binaries, exempt)
        return replace(self._result(artifacts), warnings=tuple(self._warnings(artifacts)))

    def result_of_targets(self) -> BuiltCell:
        """List the targets' own files. The audit's demands are for what is installed."""
        built = self.search.built
        artifacts = [
            artifact
            for name, targets in built.items()
            for files in targets.values()
            for artifact in compare_archs(
                self._context.cell, name, read_archs(map(Path.resolve, files), lambda _: False)
            )
        ]
        whole, used = self._result(artifacts), {*built, *self._needed_by_targets}
        return replace(
            whole,
            packages=tuple(each for each in whole.packages if each.package.name in used),
            targets={name: tuple(targets) for name, targets in built.items()},
        )

    def _result(self, artifacts: Iterable[Artifact]) -> BuiltCell:
        context = self._context
        return BuiltCell(
            cell=context.cell,
            toolchain=context.toolchain,
            toolchain_folder=context.files.folder,
            folder=context.folder,
            prefix=context.prefix,
            packages=tuple(build.result() for build in self._packages),
            third_party=tuple(self._third_party),
            artifacts=tuple(artifacts),
            python=context.python,
            cache=context.cache.stats() if context.ran_commands else None,
        )

    def _needed_files(self, name: str) -> dict[str, str]:
        libraries = self._conan.libraries.values() if THIRD_PARTY in self._needs[name] else ()
        packages = (self._states[need] for need in sorted(self._needs[name] - {THIRD_PARTY}))
        owners = [*libraries, *packages]
        return {file: digest for it in owners for file, (digest, _) in it.installed.items()}

    def _provide(self) -> None:
        self._third_party = third_party.provide_recipes(
            self._context, self._prefix, self._conan, self._recipes, explain=self._request.explain
        )
        self._runtimes.add(self._prefix, self._conan.libraries.values())
        self._signatures.clear()

    def _build(self, build: PackageBuild) -> None:
        build.run(with_extra_targets=self._request.extra_targets)
        self._runtimes.add(self._prefix, [build.state])
        self._signatures.clear()  # it may have written what others read

    def _warnings(self, artifacts: list[Artifact]) -> Iterator[str]:
        """List what is suspicious about a build that passed."""
        yield from self._undeclared_needs()
        yield from filter(None, (build.hidden_variables() for build in self._packages))
        for name, state in ((build.package.name, build.state) for build in self._packages):
            if state.outside_prefix:
                yield f"{name}: {some(state.outside_prefix)} is outside the prefix: left out"
            if not state.installed:
                yield f"{name} has no install() rules, so it was audited in its build folder"
        for artifact in artifacts:
            path = str(artifact.path).removeprefix(f"{self._context.workspace.root}/")
            yield from (f"{path} {warning}" for warning in artifact.warnings)
        cell, host = self._context.cell, self._context.toolchain.host
        if host.pinned:
            for what, files, way_out in split_state(host.glibc, (it.path for it in artifacts)):
                names = some(os.path.relpath(file, self._prefix.folder) for file in files)
                yield f"{names} each have their own {what}; to share it, {way_out}"
        if not self._packages and not self._third_party:
            yield f"no package is built for {cell.backend.name}: add a [package.NAME] table"
        elif cell.archs and not any(item.archs or item.others for item in artifacts):
            yield f"no binary of {cell.backend.name} holds any device code"

    def _undeclared_needs(self) -> Iterator[str]:
        """Warn of a package that reads another's files by luck: a clean build may lack them."""
        prefix, owners = f"{self._prefix.folder}/", self._prefix.owners()
        for name in self._needs:
            read = [it for it in self._states[name].snapshot.untracked if it.startswith(prefix)]
            names = {os.path.normpath(path).removeprefix(prefix) for path in read} & owners.keys()
            others = {owners[each][-1]: each for each in sorted(names) if name not in owners[each]}
            others.pop(runtimes.OWNER, None)
            for other, file in others.items():
                library = other.removeprefix(third_party.owner(""))
                yield f'{name} uses {file}, which {other} installs: add "{library}" to its `needs`'


def _remove_dropped_packages(cell_folder: Path, names: Iterable[str]) -> None:
    for folder in listing(cell_folder / "packages"):
        if folder.name not in names:
            state_file(cell_folder, folder.name).unlink(missing_ok=True)
            remove(folder)
