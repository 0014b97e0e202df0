"""Check that a built cell runs on the machines that it is for."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpuyard.builder.results import BuiltCell
from gpuyard.elf.reader import read_linkage
from gpuyard.errors import AuditError
from gpuyard.model.versions import Version, format_version, parse_version
from gpuyard.toolchain.libstdcxx import runtime_versions
from gpuyard.toolchain.protocol import Toolchain


def check_portable(built: BuiltCell) -> None:
    _check_binaries(built.toolchain, (artifact.path for artifact in built.artifacts))


def newest_symbols(toolchain: Toolchain) -> dict[str, Version]:
    """Return the newest symbol versions that binaries may need; empty if there is no limit."""
    host = toolchain.host
    glibc = host.glibc if host.pinned else parse_version(toolchain.cell.backend.glibc)
    return runtime_versions(glibc) if glibc else {}


def _check_binaries(toolchain: Toolchain, files: Iterable[Path]) -> None:
    """Refuse a binary that would not load on the oldest machine that the cell is for."""
    if not (allowed := newest_symbols(toolchain)):
        return
    platform, problems = toolchain.cell.platform, []
    for file in files:
        linkage = read_linkage(file) if file.is_file() and not file.is_symlink() else None
        if not linkage or not linkage.needed:  # device code is ELF too
            continue
        if not platform.endswith(f"-{linkage.machine}"):
            problems.append(f"{file} is for {linkage.machine}, not {platform}")
        if (tag := re.search(r"\.cpython-\w+-(\w+)-linux", file.name)) and tag[
            1
        ] != linkage.machine:
            raise AuditError(
                f"{file} was built with this machine's Python, and no {platform} Python loads it",
                f"build Python modules on a {platform} machine",
            )
        problems += [
            f"{file} needs {name}_{format_version(needed)}, but glibc = "
            f'"{format_version(allowed["GLIBC"])}" allows {name}_{format_version(allowed[name])}'
            for name, needed in linkage.floors.items()
            if needed > allowed.get(name, needed)
        ]
    if problems:
        raise AuditError(
            "\n       ".join(problems),
            "build it from source with a pinned host_compiler, or raise `glibc`",
        )
