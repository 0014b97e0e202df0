"""Recognize the HIP commands that the compiler cache can slice."""

from gpuyard.cache.launcher.command import Command, UncacheableError, reject_variables

TARGET_FLAGS = ("--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch=")
# fmt: off
# These ask for something other than finished device code inside a host object.
_NOT_SLICED = (
    "-fgpu-rdc", "-fcuda-rdc", "-flto", "-foffload-lto", "-emit-llvm", "--genco", "-fopenmp=",
    "--offload-new-driver", "--offload-device-only", "--offload-host-only", "--cuda-device-only",
    "--cuda-host-only", "--no-offload-arch", "--no-cuda-gpu-arch", "-Xarch_gfx", "-Xoffload",
    "-mlink-", "--hip-device-lib=", "-fsanitize", "-fembed-bitcode",
)
# fmt: on


def claims(command: Command) -> bool:
    return (
        any(flag in ("hip", "-xhip") or flag.startswith(TARGET_FLAGS) for flag in command.flags)
        or command.compiler.rpartition("/")[2] == "hipcc"
        or command.source.endswith((".hip", ".cu"))
    )


def check(command: Command) -> None:
    reject_variables("HIPCC_COMPILE_FLAGS_APPEND", "HIP_CLANG_HCC_COMPAT_MODE")
    if not any(flag.startswith(TARGET_FLAGS) for flag in command.flags):
        raise UncacheableError("no --offload-arch")  # the compiler may ask this machine for one
    for flag in command.flags:
        if flag.startswith(_NOT_SLICED):
            raise UncacheableError(flag)
