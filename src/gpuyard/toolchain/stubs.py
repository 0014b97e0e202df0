"""Let a program that links the driver start on a machine without one, to list its tests."""

import ctypes
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpuyard.elf.reader import read_linkage
from gpuyard.toolchain.protocol import Toolchain


def with_stubs(env: Mapping[str, str], toolchain: Toolchain, cell_folder: Path) -> dict[str, str]:
    """Add to LD_LIBRARY_PATH the toolkit's stubs of the libraries that this machine lacks.

    Only of those: a stub would hide the real library.
    """
    folders = toolchain.library_dirs
    linkages = {stub: read_linkage(stub) for each in folders for stub in each.glob("stubs/lib*.so")}
    wanted = {
        linkage.soname: stub
        for stub, linkage in linkages.items()
        if linkage
        and linkage.soname
        and not any((folder / linkage.soname).exists() for folder in folders)
        and (toolchain.cell.backend.is_cross or not _can_load(linkage.soname))
    }
    if not wanted:
        return dict(env)
    links = cell_folder / "stubs"
    links.mkdir(parents=True, exist_ok=True)
    for link in links.iterdir():
        if link.readlink() != wanted.get(link.name):
            link.unlink(missing_ok=True)
    for soname, stub in wanted.items():
        with suppress(FileExistsError):
            (links / soname).symlink_to(stub)
    path = filter(None, [env.get("LD_LIBRARY_PATH"), str(links)])
    return {**env, "LD_LIBRARY_PATH": os.pathsep.join(path)}


def _can_load(soname: str) -> bool:
    try:
        ctypes.CDLL(soname)
    except OSError:
        return False
    return True
