"""Spell out for clangd what ROCm's compilers know by themselves."""

from collections.abc import Sequence
from pathlib import Path

from gpuyard.toolchain.protocol import Toolchain

# Another release of Clang may not know these targets.
_TARGETS = ("--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch=", "--offload-compress")


def clang_command(words: Sequence[str], folder: Path, toolchain: Toolchain) -> list[str]:
    kept = [word for word in words if not word.startswith(_TARGETS)]
    if Path(words[0]).name == "hipcc":
        kept[:1] = ["clang++", "-xhip"]
    if not {"hip", "-xhip"} & set(kept):
        return kept
    return [
        *kept,
        *(f"--rocm-path={toolchain.env['ROCM_PATH']}", "--cuda-host-only", "-nogpulib"),
        # Without a version, Clang leaves out the header that declares the device's functions.
        f"--hip-version={toolchain.cell.backend.version}",
        *("-idirafter", f"{toolchain.env['HIP_PATH']}/include"),
        # Older HIP headers use this, and Clang 22 no longer defines it.
        *("-Wno-macro-redefined", "-D__AMDGCN_WAVEFRONT_SIZE=64"),
    ]
