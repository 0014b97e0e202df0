"""Check that a built cell took nothing from this machine, and runs on the ones it is for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gpuyard.builder.results import BuiltCell
from gpuyard.elf.reader import read_linkage
from gpuyard.errors import AuditError
from gpuyard.model.versions import Version, format_version, parse_version
from gpuyard.model.workspace import Workspace
from gpuyard.toolchain.isolation import NAME_IT
from gpuyard.toolchain.libstdcxx import runtime_versions
from gpuyard.toolchain.protocol import Toolchain
from gpuyard.toolchain.python import active_python, describe, multiarch_headers

_MACHINE_FILE = re.compile(r"/(usr/(.*/)?include/.*|(usr/|lib\w*/).*\.(a|so(\.\d+)*))")


def check_portable(workspace: Workspace, built: BuiltCell, home: Path) -> None:
    toolchain = built.toolchain
    _check_binaries(toolchain, (artifact.path for artifact in built.artifacts))
    if toolchain.host.pinned:
        # A directory that one package names reaches those that need it.
        packages = workspace.packages(built.cell.backend)
        named = [
            value
            for each in packages
            for value in each.options_for(built.cell, toolchain.root).values()
        ]
        named += [str(path) for path in (workspace.root, home, *(p.source for p in packages))]
        for each in built.packages:
            _check_inputs(toolchain, each.package.name, each.state.snapshot.tracked, named)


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


def _check_inputs(
    toolchain: Toolchain, package: str, inputs: Iterable[str], named: Iterable[object]
) -> None:
    """Refuse the machine's headers and libraries, except below a path in one of `named`."""
    suspects = [path for path in map(os.path.normpath, inputs) if _MACHINE_FILE.fullmatch(path)]
    if not suspects:
        return
    # The active Python is given to every package, with what is installed in it.
    python = describe(active_python())
    roots = [python.include, *python.site_packages, *multiarch_headers(active_python())]
    roots += [*toolchain.prefixes, *filter(None, [toolchain.root])]
    for value in map(str, named):
        roots += [*value.split(";"), *re.findall(r"(?:^|[\s;=,]|-[IL])(/[^\s;,]+)", value)]
    folders = [Path(root) for root in map(str, roots) if root.startswith("/")]
    for path in sorted(filter(os.path.isfile, suspects)):
        if "/libpython3" not in path and not any(map(Path(path).is_relative_to, folders)):
            raise AuditError(f"{package} was built with {path}, a file of this machine", NAME_IT)
