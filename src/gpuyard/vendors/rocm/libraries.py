"""The ROCm libraries that a package may name in `libs`, and how CMake projects refer to them."""

from gpuyard.model.libraries import CMakeNames, Library


def _library(
    name: str,
    header: str = "",
    *,
    file: str = "",
    linked: bool = True,
    targets: tuple[str, ...] = (),
) -> dict[str, Library]:
    """Its component is Debian's package of its headers."""
    header = header or f"{name}/{name}.h"
    library = Library(
        *("rocm", header, (file or name) if linked else "", f"lib{name}-dev"),
        paths=(f"include/{header}", f"usr/include/{header}"),
        targets=(name, *targets),
        mentions=header.partition("/")[0] + ("" if linked else "/"),
    )
    return {name: library}


LIBRARIES = {
    **_library("rocblas"),
    **_library("hipblaslt"),  # before hipblas, which its names also start with
    **_library("hipblas"),
    **_library("rocfft"),
    **_library("hipfft", targets=("hipfftw",)),
    **_library("rocsolver"),
    **_library("hipsolver"),
    **_library("rocsparse"),
    **_library("hipsparse"),
    **_library("rccl"),
    **_library("miopen", file="MIOpen"),
    **_library("roctx", "roctracer/roctx.h", file="roctx64"),
    **_library("amd-smi", "amd_smi/amdsmi.h", file="amd_smi", targets=("amd_smi",)),
    **_library("rocprim", "rocprim/rocprim.hpp", linked=False, targets=("rocprim_hip",)),
    **_library("hipcub", "hipcub/hipcub.hpp", linked=False),
    **_library("rocthrust", "thrust/rocthrust_version.hpp", linked=False),
    "hipify": Library(
        "rocm", "", "", "hipify-perl", paths=("bin/hipify-perl",), mentions="hipify-perl"
    ),
}
_RECIPES = ("hiprand", "rocrand")

CMAKE_NAMES = CMakeNames(
    language="HIP",
    suffixes=(".hip",),
    packages=("hip", "hiprtc", "rocm", "rocmcmakebuildtools", "amd_smi", *LIBRARIES, *_RECIPES),
    namespaces=("hip", "roc", "hiprtc"),
    switch_words="HIP|ROCM",
    usual_root=r"/opt/rocm[\w.-]*(/hip)?/?",
    cxx_driver="hipcc",
    runtime_header="hip/hip_runtime.h",
    built_in="host|device|amdhip64|hiprtc",
    portable=r"CMAKE_HIP_COMPILER(_LOADED)?$|(CMAKE_)?HIP_PLATFORM (STREQUAL|MATCHES) nvidia",
    same_major_package="hip",
    aliases={"rocprim_hip": "rocprim", "amdsmi": "amd-smi"},
    recipes=_RECIPES,
    removed_in={6: r"(\.|->)gcnArch\b"},
)
