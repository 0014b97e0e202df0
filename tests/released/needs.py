"""List the archives that configs on the built-in catalog need, with either gpuyard's modules."""

import tempfile
from pathlib import Path

BACKENDS = ["cpu", "cuda-12.9", "cuda-13.0", "cuda-13.1", "cuda-13.2", "rocm-5.7", "rocm-6.4"]
CUDA_LIBS = [
    "cudart",
    "cuda-driver",
    "cublas",
    "cufft",
    "curand",
    "cusolver",
    "cusparse",
    "nvjitlink",
    "nvrtc",
    "nvtx",
    "profiler-api",
    "cudnn",
    "nccl",
    "tensorrt-rtx",
    "tensorrt-rtx-runtime",
]


def archives(backend, load_workspace, default_downloads):
    """Map each config and `fetch-sdks` flag to the short hashes of its archives."""
    found = {}
    for lib in ["", *CUDA_LIBS] if backend.startswith("cuda") else ["", "cufft"]:
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory)
            (root / "CMakeLists.txt").touch()
            package = f'[package.a]\npath = "."\nlibs = {lib.split()}'
            (root / "gpuyard.toml").write_text(f'[backend."{backend}"]\n{package}')
            workspace = load_workspace(root)
            for flags in ["", "--tests"] if not lib else [""]:
                downloads = default_downloads(workspace, tests=bool(flags))
                # Offline, the store takes a request's fallback.
                downloads.sdks = [getattr(one, "fallback", None) or one for one in downloads.sdks]
                rows = downloads.rows
                found[f"{lib}{flags}"] = " ".join(sorted({row.sha256[:10] for row in rows}))
    return found
