"""End a build by comparing the architectures in its binaries with those asked for."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from gpuyard.audit.binary import is_binary, read_binary
from gpuyard.builder.results import Artifact
from gpuyard.builder.state import HeldArchs
from gpuyard.errors import AuditError
from gpuyard.model.archs import parse_arch
from gpuyard.model.cells import Cell

_parse_arch = cache(parse_arch)


def read_archs(
    files: Iterable[Path], is_required: Callable[[Path], bool] = lambda file: True
) -> list[HeldArchs]:
    """Read the architectures of the binaries among `files`."""
    return [
        HeldArchs(str(file), list(map(str, read_binary(file).archs)), is_required(file))
        for file in files
        if file.is_file() and not file.is_symlink() and is_binary(file)
    ]


def compare_archs(cell: Cell, owner: str, binary: HeldArchs) -> Artifact:
    """Compare a binary with its cell. One without device code misses nothing: it is host code."""
    archs = tuple(map(_parse_arch, binary.archs))
    wanted = cell.archs if archs and binary.required else ()
    missing = tuple(arch for arch in wanted if arch not in archs)
    extra = tuple(arch for arch in archs if arch not in cell.archs)
    return Artifact(owner, Path(binary.path), archs, missing, extra)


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
