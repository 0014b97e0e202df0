"""The toolkit's libraries that CMake's FindCUDAToolkit looks for all over the machine."""

from gpuyard.vendors.cuda.libraries import LIBRARIES

# The machine may supply the driver's libraries, and the sanitizer's lies in a folder of its own.
_STILL_SEARCHED = ("cuda-driver", "nvml", "opencl", "sanitizer")
_GONE = ("nvgraph", "nvgraph_static", "nppicom", "nppicom_static")  # since CUDA 11
_FILES = {
    "nvrtc_builtins": "nvrtc-builtins",
    "nvrtc_builtins_static": "nvrtc-builtins_static",
    "cusolver_metis_static": "metis_static",
    "nvtx3_interop": "nvtx3interop",
}
_TARGETS = [
    t for name, one in LIBRARIES.items() if name not in _STILL_SEARCHED for t in one.targets
]

# The cache variable of each, and its file's name in lower case, without .so or .a.
SEARCHES = {
    f"CUDA_{target}_LIBRARY": f"lib{_FILES.get(target, target)}".lower()
    for target in (*_TARGETS, *_GONE)
}
