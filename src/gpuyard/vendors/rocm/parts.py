"""ROCm's parts, listed for mypy to check."""

from gpuyard.vendors.protocol import Parts
from gpuyard.vendors.rocm import (
    archs,
    binary,
    clangd,
    compat,
    devices,
    libraries,
    slicer,
    slices,
    toolkit,
    torch,
)

PARTS = Parts[archs.AmdArch](
    archs=archs,
    binary=binary,
    clangd=clangd,
    compat=compat,
    devices=devices,
    libraries=libraries,
    slicer=slicer,
    slices=slices,
    toolkit=toolkit,
    torch=torch,
)
