"""Whether device code runs on a GPU. Bundles carry this, so it needs only the standard library."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuyard.audit.image import Image, Verdict
from gpuyard.model.archs import Arch, sort_archs
from gpuyard.vendors.cuda import compat as cuda_rules
from gpuyard.vendors.rocm import compat as amdgpu_rules

__all__ = ["Image", "Verdict", "verdict"]

# Each is given only its own vendor's images, perhaps none, and its own vendor's GPU.
_RULES: dict[str, Callable[[Sequence[Image], Any, str | None], Verdict]] = {
    "cuda": cuda_rules.judge,
    "rocm": amdgpu_rules.judge,
}
_MOST_LISTED = 16


def verdict(images: Sequence[Image], gpu: Arch, driver: str | None) -> Verdict:
    """Whether some image runs on `gpu`. With no `driver`, one that is new enough is assumed."""
    own = [image for image in images if image.arch.vendor == gpu.vendor]
    found = _RULES[gpu.vendor](own, gpu, driver)  # first, so that a bad driver is always refused
    if not images:
        return Verdict(True, "it holds no device code")
    if found.runs:
        return found
    archs = sort_archs(image.arch for image in images)
    held = ", ".join(map(str, archs[:_MOST_LISTED])) + (", ..." if archs[_MOST_LISTED:] else "")
    return Verdict(False, f"it holds {held}: {found.reason}")
