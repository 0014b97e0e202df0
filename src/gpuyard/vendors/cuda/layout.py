"""Make merged CUDA components look like an installed toolkit, which is what CMake expects."""

import os
from pathlib import Path

from gpuyard.store.request import Layout
from gpuyard.vendors.cuda.checks import check_built_in_releases


def _link(link: Path, target: Path) -> None:
    if target.exists() and not os.path.lexists(link):
        link.symlink_to(os.path.relpath(target, link.parent))


def link_unversioned(folder: Path) -> None:
    """Wheels cannot hold links, so they lack the libfoo.so that a linker looks for."""
    for library in sorted(folder.glob("lib*.so.*"), key=lambda path: len(path.name)):
        _link(folder / f"{library.name.partition('.so.')[0]}.so", library)


def _finish(prefix: Path) -> None:
    check_built_in_releases(prefix)
    # conda-forge keeps headers and libraries under targets/, and nvcc looks for nvvm there.
    target = next(prefix.glob("targets/*-linux"), prefix)
    _link(target / "nvvm", prefix / "nvvm")
    _link(prefix / "include", target / "include")
    _link(prefix / "lib64", target / "lib")
    link_unversioned(prefix / "lib64")


LAYOUT = Layout("cuda-1", _finish)
