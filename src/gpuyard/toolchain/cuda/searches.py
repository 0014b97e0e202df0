"""The toolkit's libraries that CMake's FindCUDAToolkit looks for all over the machine."""

_NPP = ("c", "ial", "icc", "icom", "idei", "if", "ig", "im", "ist", "isu", "itc", "s")
# Not the driver's (cuda, nvml, OpenCL), which belong to the machine.
_LIBRARIES = (
    *("cublas", "cublasLt", "cufft", "cufftw", "curand", "cusolver", "cusparse"),
    *("cuFile", "cuFile_rdma", "nvJitLink", "nvfatbin", "nvgraph", "nvjpeg", "nvrtc"),
    *(f"npp{part}" for part in _NPP),
)

# The cache variable of each, and its file's name in lower case, up to the first dot.
SEARCHES = {
    f"CUDA_{name}{kind}_LIBRARY": f"lib{name}{kind}".lower()
    for name in _LIBRARIES
    for kind in ("", "_static")
}
