"""The toolkit libraries that a package may name in `libs`. One more library is one more row."""

from typing import NamedTuple


class Library(NamedTuple):
    vendor: str
    header: str
    file: str  # lib<file>.so; empty if there are only headers, or a stub
    component: str = ""  # of the vendor's toolkit; empty for a library that is an SDK of its own
    needs: tuple[str, ...] = ()  # other libraries, when they are in another SDK
    static: bool = False  # linked statically as a rule, and never loaded at run time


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
