"""How each vendor shows in a CMake project."""

from typing import NamedTuple


class Signs(NamedTuple):
    language: str
    packages: tuple[str, ...]  # of find_package, in lower case
    namespaces: tuple[str, ...]  # of imported targets
    switch_words: str  # a pattern for its name in an option such as USE_CUDA
    # Patterns for the targets that come with the compiler.
    built_in: str
    # What `init` starts a config with.
    archs: tuple[str, ...]


SIGNS = {
    "cuda": Signs(
        language="CUDA",
        packages=("cuda", "cudatoolkit"),
        namespaces=("CUDA",),
        switch_words="CUDA",
        built_in="cudart|toolkit|culibos|cudadevrt",
        archs=("80", "90+PTX"),
    ),
    "rocm": Signs(
        language="HIP",
        packages=("hip",),
        namespaces=("hip", "roc"),
        switch_words="HIP|ROCM",
        built_in="host|device|amdhip64",
        archs=("gfx90a", "gfx1030"),
    ),
}

# Beyond those that begin with a library's name, as cublasLt.h and CUDA::cufftw do.
LIBRARY_STEMS = {
    "cuda_driver": "cuda-driver",
    "cuda_profiler_api": "profiler-api",
    "nvtoolsext": "nvtx",
}
