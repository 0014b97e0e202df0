"""Recognize the HIP commands that the compiler cache can slice."""

import os

from gpuyard.cache.launcher.command import (
    Command,
    UncacheableError,
    expand_response_files,
    reject_variables,
)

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


def normalize(argv: list[str]) -> list[str]:
    """Spell out the targets that hipcc takes from the environment, so that they are in the key."""
    targets = os.environ.get("HCC_AMDGPU_TARGET")
    if not targets or argv[0].rpartition("/")[2] != "hipcc":
        return argv
    words = expand_response_files(argv[1:])
    if any(word.startswith(TARGET_FLAGS) for word in words):
        return argv
    return [argv[0], *(f"--offload-arch={target}" for target in targets.split(",")), *words]


def for_preprocessor(compiler: str, flags: list[str]) -> list[str]:
    return flags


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
