"""Name NVIDIA's wheel for a CUDA library, and where that wheel installs it."""

import re

from gpuyard.model.versions import Version

NAME_PREFIXES = ("nvidia-", "tensorrt")

# By name in `libs`: the wheel, without its prefix, and a pattern for its libraries' names.
_WHEELS = {
    "cublas": ("cublas", "cublas|cublasLt|nvblas"),
    "cudart": ("cuda-runtime", "cudart"),
    "cudnn": ("cudnn", r"cudnn(_\w+)?"),
    "cufft": ("cufft", "cufftw?"),
    "cufile": ("cufile", "cufile(_rdma)?"),
    "cupti": ("cuda-cupti", r"cupti|nvperf_\w+|pcsamplingutil|checkpoint"),
    "curand": ("curand", "curand"),
    "cusolver": ("cusolver", "cusolver(Mg)?"),
    "cusparse": ("cusparse", "cusparse"),
    "nccl": ("nccl", "nccl"),
    "npp": ("npp", "npp[a-z]+"),
    "nvfatbin": ("nvfatbin", "nvfatbin"),
    "nvjitlink": ("nvjitlink", "nvJitLink"),
    "nvjpeg": ("nvjpeg", "nvjpeg"),
    "nvrtc": ("cuda-nvrtc", "nvrtc(-builtins)?"),
    "nvtx": ("nvtx", "nvToolsExt|nvtx3interop"),
}
# From CUDA 13, the others share one directory and have no suffix.
_APART_FROM_TOOLKIT = ("cudnn", "nccl")


def wheel_of(file_name: str, toolkit: Version) -> tuple[str, str, str] | None:
    """Return the library's name in `libs`, its wheel, and its directory in site-packages."""
    for name, (wheel, files) in _WHEELS.items():
        if re.match(rf"lib({files})\.so", file_name):
            if toolkit[0] >= 13 and name not in _APART_FROM_TOOLKIT:
                return name, f"nvidia-{wheel}", f"nvidia/cu{toolkit[0]}/lib"
            return name, f"nvidia-{wheel}-cu{toolkit[0]}", f"nvidia/{wheel.replace('-', '_')}/lib"
    return None
