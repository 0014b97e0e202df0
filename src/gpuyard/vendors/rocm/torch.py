"""What PyTorch needs to build an extension for ROCm."""

import re
from collections.abc import Sequence

from gpuyard.model.archs import Arch

TOOLKIT = "hip"
LIBS = ("hipblas", "hipsolver", "hipsparse", "rocthrust")
ARCHS_VARIABLE = "PYTORCH_ROCM_ARCH"


def archs_value(archs: Sequence[Arch]) -> str:
    return ";".join(arch.cmake for arch in archs)


def capability(arch: Arch) -> tuple[int, int]:
    """gfx942 is 9.4, and gfx1100 is 11.0."""
    match = re.match(r"gfx(\d+)(\d)[\da-f]\b", str(arch))
    return (int(match[1]), int(match[2])) if match else (0, 0)
