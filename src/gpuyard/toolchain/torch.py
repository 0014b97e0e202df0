"""Recognise a PyTorch extension, and check that the user's torch fits the cell."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.errors import ToolchainError
from gpuyard.model.archs import Arch, OwnArch_contra
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.packages import Package
from gpuyard.model.versions import parse_version
from gpuyard.toolchain.python import Python, Torch

_BUILD_FILES = ("setup.py", "CMakeLists.txt", "*/CMakeLists.txt", "cmake/*.cmake")
_USES_TORCH = re.compile(
    rb"^[^#\n]*(torch\.utils(\.|\s+import\s+)cpp_extension|(?i:find_package)\s*\(\s*Torch\s)"
    rb"|^[^#\n]*(?i:find_package)\s*\(\s*Torch\)",
    re.MULTILINE,
)


class TorchPart(Protocol[OwnArch_contra]):
    """What `vendors/*/torch.py` provides."""

    @property
    def TOOLKIT(self) -> str:
        """The vendor's name in torch.version."""

    @property
    def LIBS(self) -> Sequence[str]:
        """Those whose headers torch's own include, or which its CMake config links."""

    @property
    def ARCHS_VARIABLE(self) -> str: ...
    def archs_value(self, archs: Sequence[OwnArch_contra], /) -> str: ...


def torch_parts() -> dict[str, TorchPart[Arch]]:
    """Map each vendor that torch supports to its part."""
    return {vendor: part for vendor in vendors.GPU if (part := vendors.parts(vendor).torch)}


@cache
def uses_torch(source: Path) -> bool:
    files = (file for pattern in _BUILD_FILES for file in source.glob(pattern) if file.is_file())
    texts = (file.read_bytes() for file in files)
    return any(b"orch" in text and _USES_TORCH.search(text) for text in texts)


def implied_libs(package: Package, backend: Backend) -> Sequence[str]:
    part = vendors.parts(backend.vendor).torch
    return part.LIBS if part and uses_torch(package.source) else ()


def archs_variables(cell: Cell) -> dict[str, str]:
    """Torch ignores CMake's architectures, and reads its own from the environment."""
    part = vendors.parts(cell.backend.vendor).torch
    return {part.ARCHS_VARIABLE: part.archs_value(cell.archs)} if part and cell.archs else {}


def fitting_torch(package: Package, backend: Backend, python: Python) -> Torch:
    """Return the torch that `python` has, or refuse it."""
    torch, part = python.torch, vendors.parts(backend.vendor).torch
    if torch is None:
        raise ToolchainError(
            f"{package.name} is a PyTorch extension, and {python.executable} has no torch",
            "activate the environment that has the torch to build for",
        )
    if backend.is_cross:
        raise ToolchainError(
            f"{package.name} cannot be built for {backend.platform} with this machine's torch",
            f"build it on {backend.platform}",
        )
    if part and parse_version(torch.toolkits.get(part.TOOLKIT, ""))[:1] != backend.release[:1]:
        built = [
            f"{name}-{'.'.join(torch.toolkits[each.TOOLKIT].split('.')[:2])}"
            for name, each in torch_parts().items()
            if each.TOOLKIT in torch.toolkits
        ]
        built_for = built[0] if built else vendors.HOST
        raise ToolchainError(
            f"{package.name}: torch {torch.version} in {python.executable} was built for "
            f"{built_for}, which does not fit {backend.name}",
            f"install a torch for {backend.vendor}-{backend.release[0]}, or build for {built_for}",
        )
    return torch
