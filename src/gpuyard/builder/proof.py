"""End a build by comparing the architectures in its binaries with those asked for."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import msgspec

from gpuyard.builder.results import Artifact, ThirdParty
from gpuyard.builder.stamp import signature
from gpuyard.errors import AuditError
from gpuyard.model.archs import parse_arch
from gpuyard.model.cells import Cell

_parse_arch = cache(parse_arch)


def binary_archs(files: Iterable[Path]) -> list[tuple[Path, list[str]]]:
    """The binaries among `files`, with the names of their architectures."""
    real = [file for file in files if file.is_file() and not file.is_symlink()]
    from gpuyard.audit.binary import is_binary, read_binary

    return [(file, list(map(str, read_binary(file).archs))) for file in real if is_binary(file)]


def judge(cell: Cell, owner: str, path: Path, names: Sequence[str], required: bool) -> Artifact:
    """A binary without device code misses nothing: it is host code."""
    archs = tuple(map(_parse_arch, names))
    missing = [arch for arch in cell.archs if arch not in archs] if archs and required else []
    extra = [arch for arch in archs if arch not in cell.archs]
    return Artifact(owner, path, archs, tuple(missing), tuple(extra))


def third_party_artifacts(cell: Cell, package: ThirdParty, folder: Path) -> list[Artifact]:
    """Read the files again only if they have changed."""
    record = folder / "third_party" / f"{package.name}.audit.json"
    state = [signature(str(file)) for file in package.files]
    try:
        shape = tuple[list[int], list[tuple[str, list[str]]]]
        known_state, binaries = msgspec.json.decode(record.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError):
        known_state = None
    if known_state != state:
        found = binary_archs(package.files)
        binaries = [(str(path.relative_to(folder)), archs) for path, archs in found]
        record.parent.mkdir(exist_ok=True)
        record.write_bytes(msgspec.json.encode([state, binaries]))
    return [
        judge(cell, package.name, folder / path, archs, required=not package.prebuilt)
        for path, archs in binaries
    ]


def require_all_archs(artifacts: Iterable[Artifact]) -> None:
    lines = [
        f"{artifact.path} lacks {', '.join(map(str, artifact.missing))} "
        f"(it holds {', '.join(map(str, artifact.archs))})"
        for artifact in artifacts
        if artifact.missing
    ]
    if lines:
        raise AuditError(
            "\n       ".join(lines),
            "the package's CMakeLists.txt probably sets an architecture list or flag of its own; "
            "let it keep the CMAKE_<LANG>_ARCHITECTURES that it is given",
        )
