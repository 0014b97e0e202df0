"""The table of vendors. A new one is a folder beside this file, and its name in `NAMES`.

Each part is a module in that folder, imported when a layer first asks for it. The layer states
what it expects of the part, as a protocol:

    archs       model.archs.ArchsPart            in bundles, so standard library only
    libraries   model.libraries.LibrariesPart
    toolkit     toolchain.protocol.Vendor
    binary      audit.binary.BinaryPart
    compat      audit.verdict.CompatPart         in bundles
    devices     testing.runner.devices           in bundles
    clangd      editors.clangd                   optional
    slicer      cache.launcher                   optional
    torch       toolchain.torch.TorchPart        optional
    wheels      shipping.libraries.WheelsPart    optional
    slices      cache.launcher                   with a slicer

`HOST` builds no device code, so it has only a toolkit.
"""

import sys

TYPE_CHECKING = False  # the compiler launcher imports this, and `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

NAMES = ("cuda", "rocm", "cpu")
HOST = "cpu"
GPU = tuple(name for name in NAMES if name != HOST)


def load(vendor: str, part: str) -> "Any":
    """Import a part that the vendor must have."""
    name = f"{__name__}.{vendor}.{part}"
    __import__(name)
    return sys.modules[name]


def find(vendor: str, part: str) -> "Any":
    """Import a part, or return None if the vendor has no such part."""
    try:
        return load(vendor, part)
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}.{vendor}.{part}":
            raise
        return None


def each(part: str) -> "dict[str, Any]":
    """Import a part from every vendor that has it."""
    return {vendor: module for vendor in NAMES if (module := find(vendor, part))}
