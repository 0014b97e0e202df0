"""From a finished build to what its receipt rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.builder.receipt import Evidence
from gpuyard.builder.results import BuiltCell, ThirdParty
from gpuyard.builder.stamp import signature
from gpuyard.model.workspace import Workspace
from gpuyard.store.folders import MANIFEST
from gpuyard.store.store import Store
from gpuyard.toolchain.needs import backend_requests


def gather_evidence(
    workspace: Workspace, results: Sequence[BuiltCell], store: Store
) -> Evidence | None:
    """None if the next build has more to look at than the times of known files."""
    stamps = [built.stamp for result in results for built in result.packages]
    requests = [
        request
        for result in results
        for request in backend_requests(workspace, result.cell.backend).values()
    ]
    if (
        any(stamp.volatile for stamp in stamps)
        or any(result.cell.backend.root or result.toolchain.notes for result in results)
        or any(row.path for request in requests for row in request.sdk.rows)
        or any("native" in str(table.archs).lower() for table in workspace.config.backend.values())
    ):
        return None
    # The stamps' own signatures, since a source may have been saved after its package was built.
    known = {pair for stamp in stamps for pair in zip(stamp.paths, stamp.signatures, strict=True)}
    others = [store.folders.format_file, *(path for each in results for path in _files(each))]
    known |= {(path, signature(path)) for path in map(str, others)}
    in_use = [prefix / MANIFEST for prefix in store.fetch(requests)]
    in_use += [result.toolchain_folder for result in results]
    return Evidence(sorted(known), list(map(str, in_use)))


def when_idle(result: BuiltCell) -> BuiltCell:
    """The result of building the cell again."""
    return replace(
        result,
        packages=tuple(replace(built, up_to_date=True) for built in result.packages),
        third_party=tuple(map(_left_alone, result.third_party)),
        cache=None,
    )


def _left_alone(library: ThirdParty) -> ThirdParty:
    note, separator, _ = library.origin.rpartition("; ")
    return replace(library, origin=f"{note}{separator}up to date")


def _files(result: BuiltCell) -> Iterator[Path]:
    yield from result.toolchain.compilers.values()
    yield from result.folder.iterdir()
    yield from result.folder.glob("third_party/*")
    for built in result.packages:
        yield built.build_folder
        yield from built.package.vendored
    for library in result.third_party:
        yield from library.files
