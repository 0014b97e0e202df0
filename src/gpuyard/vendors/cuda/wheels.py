"""Name NVIDIA's wheel for a CUDA library, and where that wheel installs it."""

from gpuyard.model.versions import Version

# By name in `libs`: the wheel, without its prefix, and the file names of its libraries.
_WHEELS = {
    "cublas": ("cublas", ("libcublas", "libnvblas")),
    "cudart": ("cuda-runtime", ("libcudart",)),
    "cudnn": ("cudnn", ("libcudnn",)),
    "cufft": ("cufft", ("libcufft",)),
    "cufile": ("cufile", ("libcufile",)),
    "cupti": ("cuda-cupti", ("libcupti", "libnvperf", "libpcsamplingutil", "libcheckpoint")),
    "curand": ("curand", ("libcurand",)),
    "cusolver": ("cusolver", ("libcusolver",)),
    "cusparse": ("cusparse", ("libcusparse.",)),
    "nccl": ("nccl", ("libnccl",)),
    "npp": ("npp", ("libnpp",)),
    "nvfatbin": ("nvfatbin", ("libnvfatbin",)),
    "nvjitlink": ("nvjitlink", ("libnvJitLink",)),
    "nvjpeg": ("nvjpeg", ("libnvjpeg.",)),
    "nvrtc": ("cuda-nvrtc", ("libnvrtc",)),
    "nvtx": ("nvtx", ("libnvToolsExt", "libnvtx3interop")),
}
# From CUDA 13, the others share one directory and have no suffix.
_APART_FROM_TOOLKIT = ("cudnn", "nccl")


def wheel_of(file_name: str, toolkit: Version) -> tuple[str, str, str] | None:
    """Return the library's name in `libs`, its wheel, and its directory in site-packages."""
    for name, (wheel, files) in _WHEELS.items():
        if file_name.startswith(files):
            if toolkit[0] >= 13 and name not in _APART_FROM_TOOLKIT:
                return name, f"nvidia-{wheel}", f"nvidia/cu{toolkit[0]}/lib"
            return name, f"nvidia-{wheel}-cu{toolkit[0]}", f"nvidia/{wheel.replace('-', '_')}/lib"
    return None
