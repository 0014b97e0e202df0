"""The two parts that a vendor gives the launcher, which itself never imports this module."""

from typing import Protocol

from gpuyard.cache.launcher.build import Build
from gpuyard.cache.launcher.command import Command, Result


class SlicerPart(Protocol):
    """What `vendors/*/slicer.py` provides. It is imported for every source, so must be light."""

    def normalize(self, argv: list[str], /) -> list[str]:
        """Rewrite a command of the vendor's compiler in the usual spelling."""

    def for_preprocessor(self, compiler: str, flags: list[str], /) -> list[str]:
        """Spell flags of GCC's preprocessor so that this compiler takes them."""

    def claims(self, command: Command, /) -> bool:
        """Return whether the command compiles device code."""

    def check(self, command: Command, /) -> None:
        """Raise `UncacheableError` for what cannot be cached."""


class SlicesPart(Protocol):
    """What `vendors/*/slices.py` provides. It is imported only on a miss."""

    def compile_sliced(self, build: Build, command: Command, /) -> Result:
        """Compile one architecture at a time.

        In a shard, compile the parts that `build.owns`, and raise `OnlyPartError`.
        """
