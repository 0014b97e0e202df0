"""Recognise a PyTorch extension, and check that the user's torch fits the cell."""

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.errors import ToolchainError
from gpuyard.model.archs import Arch, OwnArch_contra
from gpuyard.model.cells import Backend, Cell
from gpuyard.model.packages import Package
from gpuyard.model.pyproject import build_requirements
from gpuyard.model.versions import parse_version
from gpuyard.toolchain.python import Python, Torch

_CMAKE_FILES = ("CMakeLists.txt", "*/CMakeLists.txt", "cmake/*.cmake")
_FINDS_TORCH = re.compile(rb"^[^#\n]*(?i:find_package)\s*\(\s*Torch[\s)]", re.MULTILINE)
# An import that is indented may be optional, unless it is of the module that builds extensions.
_IMPORTS_TORCH = re.compile(
    rb"^(import|from)\s+torch\b|^[^#\n]*torch\.utils(\.|\s+import\s+)cpp_extension", re.MULTILINE
)
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t(]+([\w., ]+)", re.MULTILINE)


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
    def capability(self, arch: OwnArch_contra, /) -> tuple[int, int]:
        """Return what torch.cuda.get_device_capability() does on such a GPU."""


def torch_parts() -> dict[str, TorchPart[Arch]]:
    """Map each vendor that torch supports to its part."""
    return {vendor: part for vendor in vendors.GPU if (part := vendors.parts(vendor).torch)}


@cache
def cmake_uses_torch(source: Path) -> bool:
    files = (file for pattern in _CMAKE_FILES for file in source.glob(pattern) if file.is_file())
    texts = (file.read_bytes() for file in files)
    return any(b"Torch" in text and _FINDS_TORCH.search(text) for text in texts)


@cache
def uses_torch(source: Path) -> bool:
    """Return whether a project's CMake files or its Python back end need torch."""
    is_required = any(re.match(r"torch(?![\w.-])", it, re.I) for it in build_requirements(source))
    imports = (_IMPORTS_TORCH.search(text) for text in _setup_modules(source))
    return is_required or any(imports) or cmake_uses_torch(source)


def _setup_modules(source: Path) -> Iterator[bytes]:
    """Yield the text of setup.py, and of the project's own modules that it imports."""
    files = [source / "setup.py"]
    for file in filter(Path.is_file, files):
        yield (text := file.read_bytes().removeprefix(codecs.BOM_UTF8))
        for module, names in (map(bytes.decode, it) for it in _IMPORT.findall(text)):
            top = file.parent if module.startswith(".") else source
            for name in ["", *re.findall(r"[\w.]+", names)]:
                path = top.joinpath(*f"{module}.{name}".split("."))
                found = [Path(f"{path}.py"), path / "__init__.py"] if path != source else []
                files += [it for it in found if it not in files]


def implied_libs(package: Package, backend: Backend) -> Sequence[str]:
    part = vendors.parts(backend.vendor).torch
    return part.LIBS if part and uses_torch(package.source) else ()


def archs_variables(cell: Cell) -> dict[str, str]:
    """Torch ignores CMake's architectures, and reads its own from the environment."""
    part = vendors.parts(cell.backend.vendor).torch
    return {part.ARCHS_VARIABLE: part.archs_value(cell.archs)} if part and cell.archs else {}


def device_capability(cell: Cell) -> tuple[int, int] | None:
    """Return torch's description of the cell's oldest GPU; None if it is not for GPUs."""
    part = vendors.parts(cell.backend.vendor).torch
    return min(map(part.capability, cell.archs)) if part and cell.archs else None


def fitting_torch(package: Package, backend: Backend, python: Python) -> Torch:
    """Return the torch that `python` has, or refuse it."""
    if (torch := python.torch) is None:
        raise ToolchainError(
            f"{package.name} is a PyTorch extension, and {python.executable} has no torch",
            "activate the environment that has the torch to build for; "
            "or, but for `develop`, set `torch` in [wheel]",
        )
    require_native(package, backend)
    if not fits(torch, backend):
        raise ToolchainError(
            f"{package.name}: torch {torch.version} in {python.executable} was built for "
            f"{built_for(torch)}, which does not fit {backend.name}",
            f"install a torch for {backend.vendor}-{backend.release[0]}, "
            f"or build for {built_for(torch)}",
        )
    return torch


def require_native(package: Package, backend: Backend) -> None:
    if backend.is_cross:
        raise ToolchainError(
            f"{package.name} cannot be built for {backend.platform} with this machine's torch",
            f"build it on {backend.platform}",
        )


def fits(torch: Torch, backend: Backend) -> bool:
    """Check that a torch was built for the backend's vendor and major version. Any serves cpu."""
    part = vendors.parts(backend.vendor).torch
    return (
        not part or parse_version(torch.toolkits.get(part.TOOLKIT, ""))[:1] == backend.release[:1]
    )


def built_for(torch: Torch) -> str:
    """Name the backend that a torch was built with."""
    built = (
        f"{name}-{'.'.join(torch.toolkits[each.TOOLKIT].split('.')[:2])}"
        for name, each in torch_parts().items()
        if each.TOOLKIT in torch.toolkits
    )
    return next(built, vendors.HOST)
