"""The CUDA libraries that a package may name in `libs`, and how CMake projects refer to them."""

import re

from gpuyard.model.libraries import CMakeNames, Library

_NPP = [f"npp{n}" for n in ("c", "ial", "icc", "idei", "if", "ig", "im", "ist", "isu", "itc", "s")]


def _shared(name: str, header: str, *targets: str, mentions: str = "") -> dict[str, Library]:
    """Describe a component whose first target has the name of its library."""
    file = targets[0].replace("cuFile", "cufile")
    return {name: Library("cuda", header, file, name, targets=targets, mentions=mentions)}


def _static(name: str, *stems: str, more: tuple[str, ...] = ()) -> dict[str, Library]:
    name, targets = f"{name}-static", (*(f"{stem}_static" for stem in stems), *more)
    file = f"lib{targets[0].replace('cuFile', 'cufile')}.a"
    paths = (f"lib*/{file}", f"extras/*/lib64/{file}")
    return {name: Library("cuda", "", "", name, static=True, paths=paths, targets=targets)}


def _tool(name: str, program: str, *targets: str) -> dict[str, Library]:
    paths, mentions = (f"bin/{program}",), re.escape(program)
    return {name: Library("cuda", "", "", name, paths=paths, targets=targets, mentions=mentions)}


LIBRARIES = {
    "cudart": Library("cuda", "cuda_runtime.h", "cudart", "cudart", static=True),
    # These two are the driver's, so a toolkit has only stubs of them.
    "cuda-driver": Library("cuda", "cuda.h", "", "cuda-driver", targets=("cuda_driver", "cuda")),
    "nvml": Library("cuda", "nvml.h", "", "nvml", targets=("nvml", "nvml_static", "nvidia-ml")),
    **_shared("cublas", "cublas_v2.h", "cublas", "cublasLt", mentions="cublas|nvblas"),
    **_shared("cudla", "cudla.h", "cudla"),
    **_shared("cufft", "cufft.h", "cufft", "cufftw", mentions="cufft|cudalibxt"),
    **_shared("cufile", "cufile.h", "cuFile", "cuFile_rdma"),
    **_shared("curand", "curand.h", "curand", mentions="curand"),
    **_shared("cusolver", "cusolverDn.h", "cusolver", mentions="cusolver"),
    **_shared("cusparse", "cusparse.h", "cusparse", mentions="cusparse"),
    **_shared("npp", "npp.h", *_NPP, mentions="npp"),
    **_shared("nvfatbin", "nvFatbin.h", "nvfatbin"),
    **_shared("nvjitlink", "nvJitLink.h", "nvJitLink"),
    **_shared("nvjpeg", "nvjpeg.h", "nvjpeg"),
    **_shared("nvrtc", "nvrtc.h", "nvrtc", "nvrtc_builtins"),
    **_shared("opencl", "CL/cl.h", "OpenCL", mentions="CL/"),
    "cupti": Library(
        *("cuda", "cupti.h", "cupti", "cupti"),
        paths=("include/cupti.h", "extras/CUPTI/include/cupti.h"),
        targets=("cupti", "nvperf_host", "nvperf_target", "pcsamplingutil"),
        mentions="cupti|nvperf",
    ),
    "nvptxcompiler": Library(
        "cuda", "nvPTXCompiler.h", "", "nvptxcompiler", targets=("nvptxcompiler_static",)
    ),
    "nvtx": Library(
        *("cuda", "nvtx3/nvToolsExt.h", "", "nvtx"),
        targets=("nvToolsExt", "nvtx3_interop"),
        mentions="nvtx3/|nvToolsExt",
    ),
    "profiler-api": Library(
        "cuda", "cuda_profiler_api.h", "", "profiler-api", mentions="cudaProfiler"
    ),
    **_static("cublas", "cublas", "cublasLt"),
    **_static("cufft", "cufft", "cufftw", more=("cufft_static_nocallback",)),
    **_static("cufile", "cuFile", "cuFile_rdma"),
    **_static("cupti", "cupti", "nvperf_host"),
    **_static("curand", "curand"),
    **_static("cusolver", "cusolver", "cusolver_lapack", "cusolver_metis"),
    **_static("cusparse", "cusparse"),
    **_static("npp", *_NPP),
    **_static("nvfatbin", "nvfatbin"),
    **_static("nvjitlink", "nvJitLink"),
    **_static("nvjpeg", "nvjpeg"),
    **_static("nvrtc", "nvrtc", "nvrtc_builtins"),
    **_tool("cuda-gdb", "cuda-gdb"),
    **_tool("cuobjdump", "cuobjdump"),
    **_tool("cuxxfilt", "cu++filt", "cufilt"),
    **_tool("nsight-compute", "ncu"),
    **_tool("nvdisasm", "nvdisasm"),
    **_tool("nvprune", "nvprune"),
    **_tool("sanitizer", "compute-sanitizer", "sanitizer"),
    "cudnn": Library("cuda", "cudnn.h", "cudnn", needs=("cublas",), mentions="cudnn"),
    "nccl": Library("cuda", "nccl.h", "nccl"),
    "hip": Library(
        *("cuda", "hip/hip_runtime.h", ""),
        needs=("cuda-driver", "profiler-api"),
        targets=("hip",),
        mentions="hip/",
        speaks="rocm",
    ),
}

CMAKE_NAMES = CMakeNames(
    language="CUDA",
    suffixes=(".cu", ".cuh"),
    packages=("cuda", "cudatoolkit"),
    namespaces=("CUDA",),
    switch_words="CUDA",
    usual_root=r"/(usr/local|opt)/cuda[\w.-]*/?",
    built_in="cudart|toolkit|culibos|cudadevrt|cccl|thrust|cub|libcudacxx",
    aliases={
        "cuda_driver": "cuda-driver",
        "cuda_profiler_api": "profiler-api",
        "nvidia-ml": "nvml",
        "nvtoolsext": "nvtx",
    },
    removed_in={
        13: r"(?s)\bcudaThread(Synchronize|Exit)\b"
        # Other structs have these members too, among them HIP's and the driver's.
        r"|\A(?=.*(cuda|gpu)(Get)?DeviceProp).*(\.|->)(clockRate|memoryClockRate)\b"
    },
)
