"""What PyTorch needs to build an extension for CUDA."""

from collections.abc import Sequence

from gpuyard.vendors.cuda.archs import CudaArch

TOOLKIT = "cuda"
LIBS = ("cublas", "cusolver", "cusparse", "curand", "nvrtc", "nvtx", "cuda-driver")
ARCHS_VARIABLE = "TORCH_CUDA_ARCH_LIST"


def archs_value(archs: Sequence[CudaArch]) -> str:
    """Torch has no spelling for PTX alone, so that gets its machine code too."""
    has_ptx = {arch.machine_code for arch in archs if arch.ptx}
    return ";".join(
        f"{arch.number // 10}.{arch.number % 10}{arch.suffix}{'+PTX' if arch in has_ptx else ''}"
        for arch in dict.fromkeys(arch.machine_code for arch in archs)
    )


def capability(arch: CudaArch) -> tuple[int, int]:
    return divmod(arch.number, 10)
