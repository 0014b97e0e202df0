"""The toolkit's libraries that CMake's FindCUDAToolkit looks for all over the machine."""

_NPP = ("c", "ial", "icc", "icom", "idei", "if", "ig", "im", "ist", "isu", "itc", "s")
# Not the driver's (cuda, nvml, OpenCL), which belong to the machine.
_LIBRARIES = (
    *("cublas", "cublasLt", "cufft", "cufftw", "curand", "cusolver", "cusparse"),
    *("cuFile", "cuFile_rdma", "nvJitLink", "nvfatbin", "nvgraph", "nvjpeg", "nvrtc"),
    *(f"npp{part}" for part in _NPP),
)

_FILES = {f"{name}{kind}": f"{name}{kind}" for name in _LIBRARIES for kind in ("", "_static")} | {
    "cufft_static_nocallback": "cufft_static_nocallback",
    "nvptxcompiler_static": "nvptxcompiler_static",
    "nvrtc_builtins": "nvrtc-builtins",
    "nvrtc_builtins_static": "nvrtc-builtins_static",
}

# The cache variable of each, and its file's name in lower case, without .so or .a.
SEARCHES = {f"CUDA_{name}_LIBRARY": f"lib{file}".lower() for name, file in _FILES.items()}
