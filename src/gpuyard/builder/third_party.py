"""Put a cell's third-party libraries into its prefix. Conan runs only when an input changed."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuyard.builder.auditing import read_archs
from gpuyard.builder.prefix import Prefix, files_below
from gpuyard.builder.results import UP_TO_DATE, ThirdParty
from gpuyard.builder.state import (
    UNKNOWN,
    LibraryState,
    ThirdPartyState,
    write_state,
)
from gpuyard.conan.client import get_binaries
from gpuyard.conan.messages import BinaryPackage
from gpuyard.conan.recipes import fingerprint
from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.files import write_atomically
from gpuyard.model.packages import Recipe
from gpuyard.noop import signatures

FOLDER = "third_party"
_CONAN_FILES = ("conaninfo.txt", "conanmanifest.txt")
_ORIGINS = {
    "built": "built",
    "reused": "reused from Conan's cache",
    "downloaded": "downloaded from the Conan remote",
}


def owner(library: str) -> str:
    """Name a library for the prefix, where a package may have the same name."""
    return f"{FOLDER}/{library}"


def provide_recipes(
    context: CellContext, prefix: Prefix, state: ThirdPartyState, recipes: Sequence[Recipe]
) -> list[ThirdParty]:
    workspace, backend, libraries = context.workspace, context.cell.backend, state.libraries
    roots = sorted(recipe.name for recipe in recipes)
    # A build of only some packages leaves the others' libraries in place.
    is_whole = {recipe.name for recipe in workspace.recipes(backend)} <= set(roots)
    if not roots and not (is_whole and libraries):
        return []
    inputs = fingerprint(workspace, backend, context.files.conan_profile) if roots else ""
    is_covered = roots == state.roots if is_whole else set(roots) <= set(state.roots)
    is_intact = all(_is_intact(prefix, name, library) for name, library in libraries.items())
    if inputs == state.inputs and is_covered and is_intact:
        return [ThirdParty(name, UP_TO_DATE, library) for name, library in libraries.items()]

    found = get_binaries(context, roots, "install") if roots else []
    binaries = {binary.name: binary for binary in found if binary.is_linked}
    contents = {name: _contents(it, context.folder / FOLDER) for name, it in binaries.items()}
    for name in libraries.keys() - binaries.keys() if is_whole else ():
        prefix.install(owner(name), {})
        del libraries[name]
    _refuse_overlap({name: library.installed for name, library in libraries.items()} | contents)
    for name, binary in binaries.items():
        prefix.install(owner(name), contents[name])
        files = [prefix.folder / each for each in contents[name]]
        known = signatures(files)
        known |= {f"{prefix.folder}/{each}": UNKNOWN for each in prefix.overridden(owner(name))}
        libraries[name] = LibraryState(
            list(contents[name]), read_archs(files), known, binary.version, binary.note
        )
    if any(binary.generated for binary in found):  # the lockfile may have been written meanwhile
        inputs = fingerprint(workspace, backend, context.files.conan_profile)
    state.inputs, state.roots = inputs, roots
    write_state(context.folder / FOLDER, state)
    return [ThirdParty(name, _ORIGINS[b.origin], libraries[name]) for name, b in binaries.items()]


def _is_intact(prefix: Prefix, name: str, library: LibraryState) -> bool:
    overridden = {f"{prefix.folder}/{each}" for each in prefix.overridden(owner(name))}
    own = {path: known for path, known in library.files.items() if path not in overridden}
    return signatures(own) == own


def _contents(binary: BinaryPackage, folder: Path) -> dict[str, Path]:
    """List a Conan package's files, by name in the prefix. Each has a `licenses` directory."""
    licenses = f"share/licenses/{binary.name}/"
    for name, text in binary.generated.items():
        write_atomically(folder / name, text)
    return {name: folder / name for name in binary.generated} | {
        name.replace("licenses/", licenses, name.startswith("licenses/")): path
        for name, path in files_below(Path(binary.folder)).items()
        if name not in _CONAN_FILES
    }


def _refuse_overlap(files: Mapping[str, Iterable[str]]) -> None:
    owners: dict[str, str] = {}
    for package, names in files.items():
        for name in names:
            if owners.setdefault(name, package) != package:
                raise BuildError(
                    f"the recipes {owners[name]} and {package} both install {name}",
                    "all share one prefix, so leave the file out of one recipe's package()",
                )
