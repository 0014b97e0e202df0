"""What the compiler cache did for one build."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CacheStats:
    """A slice is the device code of one source for one architecture.

    Slices are looked up only for the objects that miss.
    """

    hits: int = 0
    misses: int = 0
    uncacheable: int = 0
    slice_hits: int = 0
    slice_misses: int = 0

    def __str__(self) -> str:
        text = f"{self.hits} hits, {self.misses} misses"
        if self.uncacheable:
            text += f", {self.uncacheable} not cacheable"
        if self.slice_hits or self.slice_misses:
            text += f"; device slices: {self.slice_hits} hits, {self.slice_misses} misses"
        return text
