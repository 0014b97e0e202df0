"""Make Ninja rebuild what it would miss. It sees only changed commands and newer files.

A checkpoint is taken before and after each run of Ninja, whether that fails or not. It compares
the files with the last checkpoint, and takes every output in doubt out of Ninja's log, so that
Ninja makes it again. So a build that is killed needs no cleaning up.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gpuyard.builder.state import PackageState, file_time
from gpuyard.execution.context import CellContext
from gpuyard.model.packages import Package
from gpuyard.noop import signatures
from gpuyard.systems.cmake import ninja

_HAS_INCLUDE = re.compile(r'__has_include\w*\s*\(\s*[<"]([^>"\n]+)')
_BINARY = (".o", ".a", ".so", ".gch", ".pch")  # which a linker's dependency file lists


def take_checkpoint(
    context: CellContext,
    package: Package,
    state: PackageState,
    include_folders: Iterable[str],
    undeclared: Mapping[str, Collection[str]],
    *,
    after_kill: bool = False,
) -> None:
    """`undeclared` lists, by output, the files that it depends on without Ninja's knowledge."""
    folder = context.package_folder(package)
    taken = file_time(folder)
    graph = _NinjaGraph(folder)
    headers = _HeaderSearch(context, package, graph, include_folders, state.installed)
    extra = [path for paths in undeclared.values() for path in paths]
    files = signatures([*graph.inputs, *graph.outputs, *extra])

    def is_new(path: str) -> bool:
        """Judge by its time a file that the last checkpoint did not know."""
        # A directory may have been swapped since the run that was killed.
        parents = (
            Path(path).parents if after_kill and not path.startswith(str(context.folder)) else ()
        )
        above = [p for p in parents if context.workspace.root in p.parents]
        return max([_change_time(path), *map(_change_time, above)]) > state.checkpoint

    changed = {
        path
        for path, now in files.items()
        if (
            now != state.files[path]
            if path in state.files
            else not path.startswith(f"{folder}/") and is_new(path)
        )
    }
    appeared = {
        path for path in headers.found - set(state.headers) if is_new(path) or not state.running
    }
    gone = {path for path in state.headers if not os.path.lexists(path)}
    ninja.forget(
        folder,
        {
            *graph.overwritten(changed, since=state.checkpoint),
            *graph.users_of_backdated(changed),
            *headers.affected_by(appeared | gone),
            *(name for name, paths in undeclared.items() if not changed.isdisjoint(paths)),
        },
    )
    state.files = files | headers.watched
    state.headers, state.checkpoint = sorted(headers.found), taken


class _NinjaGraph:
    """What Ninja knows of a build directory. Outputs are named as in its log."""

    def __init__(self, folder: Path) -> None:
        self._log = ninja.read_log(folder)
        self._log.pop("build.ninja", None)
        # CMake lists a custom command's output twice: by its relative and its absolute name.
        self._names = {name: ninja.absolute(folder, name) for name in self._log}
        self.outputs = set(self._names.values())
        self.opened = {
            name: {ninja.absolute(folder, path) for path in paths}
            for name, paths in (ninja.opened_files(folder) if self._log else {}).items()
        }
        self._declared = ninja.declared_inputs(folder) if self._log else set()
        self.inputs = self._declared.union(*self.opened.values())

    def overwritten(self, changed: set[str], since: int) -> Iterator[str]:
        """List the outputs that were written by hand, or by a command that did not succeed."""
        for name, path in self._names.items():
            if path in changed and self._log[name] <= since and not Path(path).is_dir():
                yield name

    def users_of_backdated(self, changed: set[str]) -> Iterator[str]:
        """List what was made from a file that now bears an older time, as after `mv` or `tar`."""
        newest = max(self._log.values(), default=0)
        for path in changed & self.inputs - self.outputs:
            with suppress(OSError):
                if Path(path).stat().st_mtime_ns <= newest:
                    users = [name for name, opened in self.opened.items() if path in opened]
                    yield from users
                    if path in self._declared:
                        yield from self._log.keys() - (self.opened.keys() if users else set())


class _HeaderSearch:
    """The files that an #include could find in place of one that it did find, or could not."""

    def __init__(
        self,
        context: CellContext,
        package: Package,
        graph: _NinjaGraph,
        include_folders: Iterable[str],
        installed: Iterable[str],
    ) -> None:
        self._graph = graph
        opened = set().union(*graph.opened.values())
        own = tuple(f"{top}/" for top in (context.workspace.root, package.source))
        editable = [path for path in opened if path.startswith(own) and not path.endswith(_BINARY)]
        self._probes = {path: _probed_names(path) for path in editable}
        self._names = {part for path in opened for part in path.split("/")}
        self._names = self._names.union(*self._probes.values()) - {"", ".", ".."}
        self.found: set[str] = set()
        self.watched: dict[str, int] = {}
        self._seen: set[str] = set()
        self._built = f"{context.folder}/"
        for top in {*include_folders, *(path.rpartition("/")[0] for path in editable)}:
            if not top.startswith(f"{context.store.home}/"):
                self._search(os.path.normpath(top))
        self.found -= {f"{context.prefix}/{name}" for name in installed}
        # Two targets may have an object of one name, and no linker searches for objects.
        self.found -= {path for path in graph.outputs if path.endswith(".o")}

    def _search(self, folder: str) -> None:
        if folder in self._seen:
            return
        self._seen.add(folder)
        # What arrives in the cell's own directories comes with a change that is watched anyway.
        if not f"{folder}/".startswith(self._built):
            self.watched |= signatures([folder])
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if entry.name in self._names):
                if not entry.is_dir():
                    self.found.add(entry.path)
                elif not self._built.startswith(f"{entry.path}/"):
                    self._search(entry.path)

    def affected_by(self, paths: set[str]) -> Iterator[str]:
        """List the objects that opened another file of the same name, or asked for one."""
        names = {path.rpartition("/")[2] for path in paths}
        asking = {path for path, probed in self._probes.items() if probed & names}
        for name, opened in self._graph.opened.items() if names else ():
            namesakes = {os.path.normpath(p) for p in opened if p.rpartition("/")[2] in names}
            unopened = {path.rpartition("/")[2] for path in paths - namesakes}
            if opened & asking or any(path.rpartition("/")[2] in unopened for path in namesakes):
                yield name


def _probed_names(path: str) -> set[str]:
    with suppress(OSError):
        names = _HAS_INCLUDE.findall(os.fsdecode(Path(path).read_bytes()))
        return {part for name in names for part in name.split("/")}
    return set()


def _change_time(path: str | Path) -> int:
    with suppress(OSError):
        return max(os.lstat(path).st_ctime_ns, os.stat(path).st_ctime_ns)  # noqa: PTH116 (hot)
    return 0
