"""The parts of a GPU vendor. Each protocol is stated by the layer that calls it.

Only mypy and the tests import this module and a vendor's `parts.py`, as they load every layer.
"""

from dataclasses import dataclass
from typing import Generic

from gpuyard.audit.binary import BinaryPart
from gpuyard.audit.verdict import CompatPart
from gpuyard.cache.launcher.protocol import SlicerPart, SlicesPart
from gpuyard.editors.clangd import ClangdPart
from gpuyard.model.archs import Arch, ArchsPart, OwnArch
from gpuyard.model.libraries import LibrariesPart
from gpuyard.shipping.libraries import WheelsPart
from gpuyard.testing.runner.devices import DevicesPart
from gpuyard.toolchain.protocol import ToolkitPart
from gpuyard.toolchain.torch import TorchPart


@dataclass(frozen=True, kw_only=True)
class Parts(Generic[OwnArch]):
    """Each field is the module of that name in the vendor's folder."""

    # Bundles carry these three, so they may import only the standard library.
    archs: ArchsPart[OwnArch]
    compat: CompatPart[OwnArch]
    devices: DevicesPart

    binary: BinaryPart
    libraries: LibrariesPart
    toolkit: ToolkitPart

    clangd: ClangdPart | None = None
    slicer: SlicerPart | None = None
    slices: SlicesPart | None = None  # with a slicer
    torch: TorchPart[OwnArch] | None = None
    wheels: WheelsPart | None = None


AnyParts = Parts[Arch]  # as shared code sees them
