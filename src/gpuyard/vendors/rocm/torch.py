"""What PyTorch needs to build an extension for ROCm."""

from collections.abc import Sequence

from gpuyard.model.archs import Arch

TOOLKIT = "hip"
LIBS = ("hipblas", "hipsolver", "hipsparse", "rocthrust")
ARCHS_VARIABLE = "PYTORCH_ROCM_ARCH"


def archs_value(archs: Sequence[Arch]) -> str:
    return ";".join(arch.cmake for arch in archs)
