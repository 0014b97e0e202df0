"""Name the targets of a cell that a library ships no kernels for."""

import re
from collections.abc import Iterator, Sequence

from gpuyard.audit.verdict import Image
from gpuyard.model.cells import Cell
from gpuyard.model.rows import Row
from gpuyard.vendors.rocm import archs, compat


def missing_kernels(cell: Cell, rows: Sequence[Row]) -> Iterator[str]:
    """It is only a warning: the binary may well run on another ROCm, which has them."""
    known = [archs.AmdArch(name) for name in archs.supported(cell.backend.release)]
    gpus = [gpu for gpu in known if not gpu.processor.endswith("-generic")]
    for row in (row for row in rows if row.archs):
        served = {gpu for name in row.archs for gpu in gpus if _runs(name, gpu)}
        lacking = []
        for processor in dict.fromkeys(str(arch).partition(":")[0] for arch in cell.archs):
            covered = [gpu for gpu in gpus if processor[:3] == "gfx" and _runs(processor, gpu)]
            lacking += [str(gpu) for gpu in covered if gpu not in served]
        if lacking:
            name = re.sub(r"^lib|\d+$", "", row.component)
            yield (
                f"{cell.backend.name}: the pinned {name} has no kernels for "
                f"{', '.join(dict.fromkeys(lacking))}; there, run with a ROCm that has them"
            )


def _runs(processor: str, gpu: archs.AmdArch) -> bool:
    return bool(compat.judge([Image(archs.AmdArch(processor), 0)], gpu, None).runs)
