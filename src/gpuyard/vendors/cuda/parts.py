"""CUDA's parts, listed for mypy to check."""

from gpuyard.vendors.cuda import (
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
    wheels,
)
from gpuyard.vendors.protocol import Parts

PARTS = Parts[archs.CudaArch](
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
    wheels=wheels,
)
