"""List what must stay as it is for the next build to have nothing to do."""

import os
from collections.abc import Sequence

from gpuyard.builder.results import BuiltCell
from gpuyard.builder.state import FOLDER as STATES
from gpuyard.model.workspace import Workspace
from gpuyard.noop import NoOp, signatures
from gpuyard.store.folders import MANIFEST
from gpuyard.store.store import Store
from gpuyard.toolchain.needs import backend_requests


def no_op_after(
    workspace: Workspace, results: Sequence[BuiltCell], store: Store, output: str
) -> NoOp | None:
    """Return None if the next build has more to do than to look at the signatures of files."""
    # The sources come first: they are what changes, and the check stops at the first change.
    if (files := _sources(results)) is None:
        return None
    others, installed, in_use = [str(store.folders.format_file)], dict[str, int](), []
    for result in results:
        requests = list(backend_requests(workspace, result.cell.backend).values())
        patches = workspace.patch_files(result.cell.backend)  # only third_party/ is watched
        if (
            any(built.state.unsettled for built in result.packages)
            or result.warnings
            or result.cell.backend.root
            or workspace.config.external
            or not all(path.is_relative_to(workspace.root / "third_party") for path in patches)
            or result.toolchain.notes
            or any(row.path for request in requests for row in request.sdk.rows)
        ):
            return None
        in_use += [result.toolchain_folder, *(path / MANIFEST for path in store.fetch(requests))]
        others += map(str, [*result.toolchain.compilers.values(), *result.folder.iterdir()])
        others += map(str, (result.folder / STATES).glob("*"))
        others += (str(path) for built in result.packages for path in built.package.vendored)
        installed |= _installed(result)
        for parent, _, names in os.walk(result.prefix):
            paths = [f"{parent}/{name}" for name in names]
            others += [parent, *(path for path in paths if path not in installed)]
    files |= signatures(path for path in others if path not in files)
    return NoOp(files, in_use, output, installed)


def _sources(results: Sequence[BuiltCell]) -> dict[str, int] | None:
    """Take the snapshots' signatures, since a source may be saved after its package is built.

    Return None if two of them disagree.
    """
    known: list[tuple[str, int]] = []
    for snapshot in (built.state.snapshot for result in results for built in result.packages):
        known += [*snapshot.tracked.items(), *snapshot.untracked.items(), *snapshot.reread.items()]
        known += [(folder, signature) for folder, (signature, _) in snapshot.folders.items()]
    files = dict(known)
    return files if all(files[path] == signature for path, signature in known) else None


def _installed(result: BuiltCell) -> dict[str, int]:
    """Take the signatures with which this build has just checked the prefix."""
    top = str(result.prefix)
    states = [*(it.state for it in result.packages), *(it.state for it in result.third_party)]
    return {f"{top}/{name}": known for it in states for name, (_, known) in it.installed.items()}
