"""Say which well-known GPUs a binary runs on."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from gpuyard import vendors
from gpuyard.audit.binary import Binary
from gpuyard.audit.coverage import judge_binaries
from gpuyard.audit.inventory import sort_images
from gpuyard.audit.verdict import Image, compat_part, verdict
from gpuyard.model.archs import Arch, parse_arch


@dataclass(frozen=True)
class GpuSupport:
    gpu: str
    arch: str
    # "partly": some of the binary's kernels have no code for this GPU.
    runs: Literal["machine code", "PTX", "intermediate code", "partly", "no", "unknown"]
    given: tuple[str, ...] = ()


@cache
def known_gpus() -> dict[Arch, str]:
    tables = (compat_part(vendor).GPUS for vendor in vendors.GPU)
    return {parse_arch(arch): name for table in tables for arch, name in table.items()}


def supported_gpus(binary: Binary) -> tuple[GpuSupport, ...]:
    """Check each known GPU of the vendors that the binary has kernels for."""
    held = {image.arch.vendor for each in _image_lists(binary) for image in each}
    gpus = known_gpus().items()
    return tuple(_support(binary, gpu, name) for gpu, name in gpus if gpu.vendor in held)


def ptx_needs(binary: Binary) -> dict[str, str]:
    """Give the oldest driver that compiles each PTX, also for GPUs that are not known yet."""
    images = [image for image in binary.images if _is_compiled_by_driver(image.arch)]
    # Where toolkits differ, the newest comes last and decides.
    images.sort(key=lambda image: image.toolkit or ())
    return {str(image.arch): verdict([image], image.arch, None).given for image in images}


def _image_lists(binary: Binary) -> list[tuple[Image, ...]]:
    fat_binaries = [*binary.fat_binaries, *binary.embedded_fat_binaries]
    return [sort_images(each.images) for each in fat_binaries if each.images]


def _support(binary: Binary, gpu: Arch, name: str) -> GpuSupport:
    answer = judge_binaries([binary], gpu, None)
    given = answer.given
    if answer.verdict != "runs":
        runs = "no" if answer.verdict == "no device code" else answer.verdict
        return GpuSupport(name, str(gpu), runs, given)
    lists = [images for images in _image_lists(binary) if images[0].arch.vendor == gpu.vendor]
    held = {image.arch for image in binary.images + binary.embedded}

    def runs_with(archs: set[Arch]) -> bool:
        usable = ([image for image in choices if image.arch in archs] for choices in lists)
        return all(choices and verdict(choices, gpu, None).runs for choices in usable)

    if runs_with({arch for arch in held if not _is_compiled_by_driver(arch)}):
        return GpuSupport(name, str(gpu), "machine code", given)
    return GpuSupport(name, str(gpu), "PTX" if runs_with(held) else "intermediate code", given)


def _is_compiled_by_driver(arch: Arch) -> bool:
    return arch != arch.machine_code
