"""Put a cell's third-party libraries into its prefix. Conan runs only when an input changed."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from gpuyard.builder.conan import prefix
from gpuyard.builder.conan.messages import Binary
from gpuyard.builder.conan.recipes import fingerprint
from gpuyard.builder.context import CellContext
from gpuyard.builder.results import ThirdParty
from gpuyard.errors import BuildError
from gpuyard.files import write_atomically
from gpuyard.model.packages import Recipe
from gpuyard.store.versioned import read_versioned

_FORMAT = 1
_ORIGINS = {
    "built": "built",
    "reused": "reused from Conan's cache",
    "downloaded": "downloaded from the Conan remote",
}


class _Copy(msgspec.Struct, frozen=True):
    """A package in the prefix."""

    binary: Binary
    files: list[str]
    signatures: list[int]

    def is_intact(self, folder: Path) -> bool:
        return prefix.signatures(folder, self.files) == self.signatures


class _Record(msgspec.Struct, frozen=True):
    format: int = _FORMAT
    inputs: str = ""
    roots: list[str] = []
    copies: dict[str, _Copy] = {}


def provide_recipes(context: CellContext, recipes: Sequence[Recipe]) -> list[ThirdParty]:
    workspace, backend = context.workspace, context.cell.backend
    path = context.folder / "third_party" / "provided.json"
    record = _read(path)
    roots = sorted(recipe.name for recipe in recipes)
    # A build of only some packages leaves the others' libraries in place.
    is_whole = {recipe.name for recipe in workspace.recipes(backend)} <= set(roots)
    if not roots and not (is_whole and record.copies):
        return []
    inputs = fingerprint(workspace, backend, context.files.conan_profile) if roots else ""
    is_covered = roots == record.roots if is_whole else set(roots) <= set(record.roots)
    copies = record.copies.values()
    if inputs == record.inputs and is_covered and all(c.is_intact(context.prefix) for c in copies):
        return [_described(context, copy, "up to date") for copy in copies]

    from gpuyard.builder.conan.client import get_binaries

    found = get_binaries(context, roots, "install") if roots else []
    binaries = {binary.name: binary for binary in found if binary.is_linked}
    kept = {
        name: copy
        for name, copy in record.copies.items()
        if (_is_same(context, copy, binaries[name]) if name in binaries else not is_whole)
    }
    new = {name: prefix.contents(binaries[name]) for name in binaries if name not in kept}
    prefix.refuse_overlap({name: copy.files for name, copy in kept.items()} | new)
    for name in record.copies.keys() - kept.keys():
        prefix.take_out(context.prefix, record.copies[name].files)
    # Recorded before they exist, so that the next build removes what an interrupted one left.
    planned = {name: _Copy(binaries[name], list(files), []) for name, files in new.items()}
    _write(path, _Record(copies=kept | planned))
    for name, files in new.items():
        prefix.copy_in(context.prefix, files)
        kept[name] = _Copy(binaries[name], list(files), prefix.signatures(context.prefix, files))
    _write(path, _Record(inputs=inputs, roots=roots, copies=kept))
    return [_described(context, kept[name], _ORIGINS[b.origin]) for name, b in binaries.items()]


def _is_same(context: CellContext, copy: _Copy, binary: Binary) -> bool:
    return copy.binary.reference == binary.reference and copy.is_intact(context.prefix)


def _described(context: CellContext, copy: _Copy, origin: str) -> ThirdParty:
    binary = copy.binary
    files = tuple(context.prefix / name for name in copy.files)
    if binary.note:
        origin = f"{binary.note}; {'packaged' if origin == 'built' else origin}"
    return ThirdParty(binary.name, binary.version, files, origin)


def _read(path: Path) -> _Record:
    hint = f"upgrade gpuyard, or delete {path.parents[1]}"
    return read_versioned(path, _Record, _FORMAT, BuildError, hint) or _Record()


def _write(path: Path, record: _Record) -> None:
    write_atomically(path, msgspec.json.encode(record))
