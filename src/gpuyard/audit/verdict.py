"""Whether device code runs on a GPU. Bundles carry this, so it needs only the standard library."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from gpuyard import vendors
from gpuyard.audit.image import Image, Verdict
from gpuyard.model.archs import Arch, sort_archs

__all__ = ["Image", "Verdict", "verdict"]

_MOST_LISTED = 16


class CompatPart(Protocol):
    """What `vendors/*/compat.py` provides."""

    GPUS: Mapping[str, str]  # product names by architecture

    def judge(self, images: Sequence[Image], gpu: Arch, driver: str | None) -> Verdict:
        """Judge this vendor's images, perhaps none, on this vendor's GPU."""


def compat_part(vendor: str) -> CompatPart:
    part: CompatPart = vendors.load(vendor, "compat")
    return part


def verdict(images: Sequence[Image], gpu: Arch, driver: str | None) -> Verdict:
    """Whether some image runs on `gpu`. With no `driver`, one that is new enough is assumed."""
    own = [image for image in images if image.arch.vendor == gpu.vendor]
    # Judged first, so that a bad driver is always refused.
    found = compat_part(gpu.vendor).judge(own, gpu, driver)
    if not images:
        return Verdict(True, "it holds no device code")
    if found.runs:
        return found
    archs = sort_archs(image.arch for image in images)
    held = ", ".join(map(str, archs[:_MOST_LISTED])) + (", ..." if archs[_MOST_LISTED:] else "")
    return Verdict(False, f"it holds {held}: {found.reason}")
