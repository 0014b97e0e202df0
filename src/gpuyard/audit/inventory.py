"""Collect the device code that the readers find in one file."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gpuyard.audit.verdict import Image
from gpuyard.elf.view import check_count

_MAX_KINDS = 1024
_MAX_BUNDLES = 1 << 15

# The images of which a loader picks one, without their sizes, and how often that list occurs.
FatBinaries = tuple[tuple[tuple[Image, ...], int], ...]


class Inventory:
    """Keeps totals only, so that memory does not grow with the file."""

    def __init__(self) -> None:
        self._parts = self._bundles = 0
        # Images in these have no size.
        self._sizes: Counter[Image] = Counter()
        self._lists: Counter[frozenset[Image]] = Counter()
        self._fallbacks: set[Image] = set()
        self.intermediate: set[str] = set()

    def count_part(self) -> None:
        """Count towards the limit that bounds the time spent on one file."""
        self._parts += 1
        check_count(self._parts, "images")

    def count_bundle(self) -> None:
        """Count towards a lower limit, since each bundle may need a decompressor."""
        self._bundles += 1
        check_count(self._bundles, "offload bundles", _MAX_BUNDLES)

    def add_fat_binary(self, images: Sequence[Image], *, has_code: bool = True) -> None:
        """Add one fat binary. Without code, it is listed but does not affect the verdict."""
        self.count_part()
        kinds = self._add(images)
        if kinds and has_code:
            self._lists[kinds] += 1
            check_count(len(self._lists), "different architecture lists", _MAX_KINDS)

    def add_fallbacks(self, images: Sequence[Image]) -> None:
        """Add images that stand in for the fat binaries where those have none for a GPU."""
        self._fallbacks |= self._add(images)

    def add_intermediate(self, name: str) -> None:
        self.intermediate.add(name)
        check_count(len(self.intermediate), "architectures", _MAX_KINDS)

    @property
    def images(self) -> tuple[Image, ...]:
        return _sorted(Image(kind.arch, size, kind.toolkit) for kind, size in self._sizes.items())

    @property
    def fat_binaries(self) -> FatBinaries:
        lists = self._lists or ({frozenset[Image](): 1} if self._fallbacks else {})
        return tuple((_sorted(kinds | self._fallbacks), count) for kinds, count in lists.items())

    def _add(self, images: Sequence[Image]) -> frozenset[Image]:
        kinds = [Image(image.arch, 0, image.toolkit) for image in images]
        for kind, image in zip(kinds, images, strict=True):
            self._sizes[kind] += image.size
        check_count(len(self._sizes), "architectures", _MAX_KINDS)
        return frozenset(kinds)


def _sorted(images: Iterable[Image]) -> tuple[Image, ...]:
    return tuple(sorted(images, key=lambda i: (i.arch.vendor, i.arch.sort_key, i.toolkit or ())))
