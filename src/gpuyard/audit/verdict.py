"""Decide whether device code runs on a GPU. Bundles carry this: standard library only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gpuyard import vendors
from gpuyard.model.archs import Arch, OwnArch_contra, sort_archs
from gpuyard.model.versions import Version

_MAX_LISTED = 16


@dataclass(frozen=True)
class Image:
    """Device code for one architecture. `size` is its bytes in the file."""

    arch: Arch
    size: int
    toolkit: Version | None = None
    # The oldest toolkit release whose driver can decompress it; empty for any.
    unpacked_by: Version = ()


@dataclass(frozen=True)
class Verdict:
    runs: bool | None  # None: unknown
    reason: str
    # The condition within the reason, in short, such as "driver 580+".
    given: str = field(default="", compare=False)


class CompatPart(Protocol[OwnArch_contra]):
    """What `vendors/*/compat.py` provides."""

    @property
    def GPUS(self) -> Mapping[str, str]:
        """Product names by architecture."""

    def judge(self, images: Sequence[Image], gpu: OwnArch_contra, driver: str | None) -> Verdict:
        """Judge this vendor's images, perhaps none, on this vendor's GPU."""


def compat_part(vendor: str) -> CompatPart[Arch]:
    return vendors.parts(vendor).compat


def verdict(images: Sequence[Image], gpu: Arch, driver: str | None) -> Verdict:
    """Decide whether some image runs on `gpu`. With no `driver`, assume one that is new enough."""
    own = [image for image in images if image.arch.vendor == gpu.vendor]
    # Judged first, so that a bad driver is always refused.
    found = compat_part(gpu.vendor).judge(own, gpu, driver)
    if not images:
        return Verdict(True, "it holds no device code")
    if found.runs:
        return found
    archs = sort_archs(image.arch for image in images)
    held = ", ".join(map(str, archs[:_MAX_LISTED])) + (", ..." if archs[_MAX_LISTED:] else "")
    return Verdict(found.runs, f"it holds {held}: {found.reason}")
