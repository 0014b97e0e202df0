"""Make a package's source archive, and unpack it so that the wheels are built from it."""

import tarfile
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import BuildError
from gpuyard.execution.context import CellContext
from gpuyard.model.packages import Package
from gpuyard.systems.python.backend import build_sdist
from gpuyard.toolchain.python import Python, Torch


@dataclass(frozen=True)
class Sdist:
    archive: Path
    source: Path  # its unpacked project


def make_sdist(
    context: CellContext, package: Package, python: Python, torch: Torch | None
) -> Sdist:
    built = build_sdist(context, package, python, torch)
    (folder := context.folder / "sdists" / package.name).mkdir(parents=True)
    archive = built.rename(folder / built.name)
    try:
        with tarfile.open(archive) as opened:
            opened.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            opened.extractall(folder)
    except tarfile.TarError as error:
        raise BuildError(
            f"{archive.name} cannot be unpacked: {error}",
            "keep links that lead out of the project out of its source archive",
        ) from None
    return Sdist(archive, next(filter(Path.is_dir, folder.iterdir())))
