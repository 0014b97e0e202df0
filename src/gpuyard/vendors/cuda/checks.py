"""Check a CUDA toolkit before CMake runs, for clearer errors."""

import mmap
import re
from functools import cache
from pathlib import Path

from gpuyard.errors import ToolchainError
from gpuyard.model.cells import Backend
from gpuyard.model.rows import Row, Sdk
from gpuyard.model.versions import format_version, parse_version
from gpuyard.toolchain.inherited import probe

# From CUDA 13 these ship apart from nvcc, and work only with the nvcc of their own release.
_COMPILER_PARTS = {"nvvm": "nvvm/bin/cicc", "crt": "include/crt/host_config.h"}
_RUNTIME_HEADER = {"cudart": "include/cuda_runtime.h"}


def check_rows(sdk: Sdk) -> None:
    releases = {row.component: _release(row) for row in sdk.rows}
    nvcc = releases.get("nvcc")
    for part in _COMPILER_PARTS:
        if nvcc and releases.get(part) and releases[part] != nvcc:
            raise ToolchainError(
                f"cuda {sdk.version} pins nvcc {nvcc}, but {part} {releases[part]}",
                f'pin the component "{part}" at the release of nvcc',
            )


def _release(row: Row) -> str:
    """Return the component's version. A hand-written row may have it only in its file name."""
    file = row.registry.file if row.registry else row.path or "".join(row.urls[:1])
    in_name = re.search(r"-(\d+\.\d+\.\d+)-", file.rpartition("/")[2])
    return row.release or (in_name[1] if in_name else "")


def check_built_in_releases(root: Path) -> None:
    """Compare the version banners in nvcc and cicc, which has no --version. Reads megabytes."""
    nvcc, nvvm = (_banner_release(root / file) for file in ("bin/nvcc", _COMPILER_PARTS["nvvm"]))
    if nvcc and nvvm and nvcc != nvvm:
        raise ToolchainError(
            f"the toolkit has nvcc {nvcc}, but nvvm {nvvm}",
            'pin or install the component "nvvm" at the release of nvcc',
        )


def _banner_release(program: Path) -> str:
    if not program.is_file() or not program.stat().st_size:
        return ""
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"Cuda compilation tools, release ")
        match = re.search(rb"V([0-9.]+)", data[start : start + 64]) if start >= 0 else None
    return match[1].decode() if match else ""


def check_files(backend: Backend, root: Path) -> None:
    for component, file in ({"nvcc": "bin/nvcc"} | _COMPILER_PARTS | _RUNTIME_HEADER).items():
        if not (root / file).exists():
            raise ToolchainError(
                f"{backend.name}: the component {component} is missing ({root / file})",
                "install it, correct `root`, or remove `root` to have the toolkit fetched"
                if backend.root
                else f'pin "{component}" in an [[sdk]] row, or run `gpuyard verify-sdks --repair`',
            )


@cache
def nvcc_release(backend: Backend, nvcc: Path) -> str:
    """Return nvcc's full version, which must match the backend's name."""
    done = probe([nvcc, "--version"], backend.pass_env)
    match = re.search(r"\bV(\d+\.\d+\.\d+)", done.stdout)
    if not match:
        raise ToolchainError(
            f"{nvcc} does not run: {done.stderr.strip() or 'it printed no version'}",
            "reinstall it, or run `gpuyard verify-sdks --repair`",
        )
    found = parse_version(match[1])[:2]
    if found != backend.release:
        raise ToolchainError(
            f"{backend.name}: {nvcc} is CUDA {format_version(found)}",
            f"name the backend cuda-{format_version(found)}, or point it at the right toolkit",
        )
    return match[1]
