"""Find the program that `run` names, and the way to start it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuyard.builder.results import BuiltCell
from gpuyard.elf.reader import read_linkage
from gpuyard.errors import CommandNotFound, ConfigError
from gpuyard.model.catalog import Catalog
from gpuyard.model.libraries import known_libraries
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store
from gpuyard.testing.runner.instrumented import is_python, preloading


def resolve_command(
    command: Sequence[str], built: BuiltCell, env: Mapping[str, str], catalog: Catalog, store: Store
) -> list[str]:
    """Return the command with its program's path, after any emulator that it needs."""
    name, *arguments = command
    found = _pinned_tool(name, built, catalog, store) or shutil.which(name, path=env["PATH"])
    if not found:
        found = name if os.sep in name and Path(name).exists() else _uninstalled(name, built)
    runtimes = list(built.toolchain.flags.runtimes) if is_python(Path(found)) else []
    return [*preloading(runtimes), *_emulator(Path(found), built), str(found), *arguments]


def _pinned_tool(name: str, built: BuiltCell, catalog: Catalog, store: Store) -> Path | None:
    """Fetch one of the toolkit's tools, such as its profiler, if the config does not name it."""
    backend, root, path = built.cell.backend, built.toolchain.root, f"bin/{name}"
    if backend.root or not root or (root / path).exists():
        return None
    for tool in known_libraries().values():
        if tool.vendor == backend.vendor and tool.component and path in tool.paths:
            with suppress(ConfigError):  # not pinned for this version: PATH may have it
                sdk = catalog.resolve(backend.vendor, backend.version, components=[tool.component])
                return store.fetch([PrefixRequest(sdk)])[0] / path
    return None


def _uninstalled(name: str, built: BuiltCell) -> Path:
    """Find a program that a package builds and does not install, such as a test."""
    found = [
        Path(folder, name)
        for package in built.packages
        for folder, _, files in os.walk(package.build_folder)
        if name in files and "CMakeFiles" not in folder and os.access(Path(folder, name), os.X_OK)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(map(str, sorted(found)))
        raise CommandNotFound(f'several programs are named "{name}"', f"give one of {listed}")
    raise CommandNotFound(
        f'there is no program "{name}" on PATH or in {built.folder}',
        "give a program and its arguments as separate words, or use sh -c '...'",
    )


def _emulator(program: Path, built: BuiltCell) -> Sequence[str]:
    linkage = read_linkage(program) if built.toolchain.emulator else None
    return built.toolchain.emulator if linkage and linkage.machine != os.uname().machine else ()
