"""Collect the device code that the readers find in one file."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuyard.audit.verdict import Image
from gpuyard.elf.view import ByteView, check_count
from gpuyard.model.archs import Arch

RESOURCES = ("registers", "stack_bytes", "shared_bytes", "code_bytes")
_MAX_KINDS = 1024
_MAX_BUNDLES = 1 << 15


class FatBinary(NamedTuple):
    """The images of which a loader picks one."""

    images: frozenset[Image]  # without their sizes
    # Architectures that it has no image for, but that linking will supply.
    after_linking: frozenset[Arch] = frozenset()

    @property
    def archs(self) -> frozenset[Arch]:
        return self.after_linking | {image.arch for image in self.images}


@dataclass(frozen=True)
class Kernel:
    name: str  # the symbol
    arch: Arch
    registers: int  # for each thread, as is the stack
    stack_bytes: int | None  # None: it is only known at run time, as with recursion
    shared_bytes: int  # static, for each block
    code_bytes: int
    # The name without the hashes by which it differs from one build to the next.
    stable_name: str = field(compare=False)

    def document(self) -> dict[str, str | int | None]:
        """Return the public JSON form."""
        amounts = {resource: getattr(self, resource) for resource in RESOURCES}
        return {"name": self.name, "arch": str(self.arch), **amounts}


class Inventory:
    """Keeps totals only, so that memory does not grow with the file."""

    def __init__(self, *, kernels: bool = False) -> None:
        self._parts = self._bundles = 0
        # Images in these have no size.
        self._sizes: Counter[Image] = Counter()
        self._fat_binaries: Counter[FatBinary] = Counter()
        self.intermediate: set[str] = set()
        self.unreadable: dict[str, str] = {}
        self._claimed: list[tuple[int, int]] = []
        # Listing kernels means unpacking every image, so readers do it only on request.
        self.wants_kernels = kernels
        self.kernels: set[Kernel] = set()

    def count_part(self) -> None:
        """Count towards the limit that bounds the time spent on one file."""
        self._parts += 1
        check_count(self._parts, "images")

    def count_bundle(self) -> None:
        """Count towards a lower limit, since each bundle may need a decompressor."""
        self._bundles += 1
        check_count(self._bundles, "offload bundles", _MAX_BUNDLES)

    def add_fat_binary(
        self,
        images: Sequence[Image],
        *,
        has_code: bool = True,
        after_linking: Collection[Arch] = (),
        unlisted: Collection[Image] = (),
    ) -> None:
        """Add one fat binary. Without code, it is listed but does not affect the verdict.

        `unlisted` images affect the verdict, but are for no one architecture or are listed already.
        """
        self.count_part()
        found = FatBinary(self._add(images) | {*unlisted}, frozenset(after_linking))
        if found.archs and has_code:
            self._fat_binaries[found] += 1
            check_count(len(self._fat_binaries), "different architecture lists", _MAX_KINDS)

    def add_intermediate(self, name: str) -> None:
        self.intermediate.add(name)
        check_count(len(self.intermediate), "architectures", _MAX_KINDS)

    def add_unreadable(self, what: str, vendor: str = "") -> None:
        """Note device code that cannot be read, and whose it is. `what` completes "it has ..."."""
        self.unreadable[what] = vendor
        check_count(len(self.unreadable), "kinds of unreadable code", _MAX_KINDS)

    def claim(self, container: ByteView) -> None:
        """Note a container that was found in data, so that its images are not found again."""
        self._claimed.append((container.start, container.start + container.size))

    def unclaimed(self, data: ByteView) -> Iterator[ByteView]:
        """Yield the parts of `data` that lie between the claimed containers."""
        offset = 0
        for start, end in sorted(self._claimed):
            if data.start <= start < data.start + data.size:
                yield data.part(data.name, offset, max(start - data.start - offset, 0))
                offset = min(max(offset, end - data.start), data.size)
        yield data.part(data.name, offset)

    @property
    def images(self) -> tuple[Image, ...]:
        return sort_images(Image(i.arch, size, i.toolkit) for i, size in self._sizes.items())

    @property
    def fat_binaries(self) -> dict[FatBinary, int]:
        """Count the fat binaries that have code, by the images in them."""
        return dict(self._fat_binaries)

    def _add(self, images: Sequence[Image]) -> frozenset[Image]:
        for image in images:
            self._sizes[Image(image.arch, 0, image.toolkit)] += image.size
        check_count(len(self._sizes), "architectures", _MAX_KINDS)
        return frozenset(replace(image, size=0) for image in images)


def sort_images(images: Iterable[Image]) -> tuple[Image, ...]:
    return tuple(sorted(images, key=lambda i: (i.arch.vendor, i.arch.sort_key, i.toolkit or ())))
