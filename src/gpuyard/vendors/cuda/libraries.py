"""The CUDA libraries that a package may name in `libs`, and how CMake projects refer to them."""

from gpuyard.model.libraries import CMakeNames, Library

LIBRARIES = {
    "cudart": Library("cuda", "cuda_runtime.h", "cudart", "cudart", static=True),
    "cuda-driver": Library("cuda", "cuda.h", "", "cuda-driver"),
    "cublas": Library("cuda", "cublas_v2.h", "cublas", "cublas"),
    "cufft": Library("cuda", "cufft.h", "cufft", "cufft"),
    "curand": Library("cuda", "curand.h", "curand", "curand"),
    "cusolver": Library("cuda", "cusolverDn.h", "cusolver", "cusolver"),
    "cusparse": Library("cuda", "cusparse.h", "cusparse", "cusparse"),
    "nvjitlink": Library("cuda", "nvJitLink.h", "nvJitLink", "nvjitlink"),
    "nvrtc": Library("cuda", "nvrtc.h", "nvrtc", "nvrtc"),
    "nvtx": Library("cuda", "nvtx3/nvToolsExt.h", "", "nvtx"),
    "profiler-api": Library("cuda", "cuda_profiler_api.h", "", "profiler-api"),
    "cudnn": Library("cuda", "cudnn.h", "cudnn", needs=("cublas",)),
    "nccl": Library("cuda", "nccl.h", "nccl"),
}

CMAKE_NAMES = CMakeNames(
    language="CUDA",
    suffixes=(".cu", ".cuh"),
    packages=("cuda", "cudatoolkit"),
    namespaces=("CUDA",),
    switch_words="CUDA",
    built_in="cudart|toolkit|culibos|cudadevrt",
    aliases={
        "cuda_driver": "cuda-driver",
        "cuda_profiler_api": "profiler-api",
        "nvtoolsext": "nvtx",
    },
)
