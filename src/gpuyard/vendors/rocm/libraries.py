"""The ROCm libraries that a package may name in `libs`, and how CMake projects refer to them."""

from gpuyard.model.libraries import CMakeNames, Library

LIBRARIES: dict[str, Library] = {}

CMAKE_NAMES = CMakeNames(
    language="HIP",
    suffixes=(".hip",),
    packages=("hip",),
    namespaces=("hip", "roc"),
    switch_words="HIP|ROCM",
    usual_root=r"/opt/rocm[\w.-]*(/hip)?/?",
    arch_flag="--offload-arch=|--amdgpu-target=",
    built_in="host|device|amdhip64",
)
