"""Architecture lists, for any vendor."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from gpuyard.errors import ConfigError
from gpuyard.model.versions import Version
from gpuyard.vendors.cuda import archs as cuda_archs
from gpuyard.vendors.rocm import archs as amdgpu_archs

Arch = cuda_archs.CudaArch | amdgpu_archs.AmdArch
# Takes a vendor, and gives the architectures of its GPUs in this machine.
FindNative = Callable[[str], Sequence[Arch]]


class Grammar(Protocol):
    """What a vendor's architecture module provides."""

    DEFAULT: str

    def parse(self, token: str) -> Sequence[Arch]: ...
    def expand(self, token: str, version: Version) -> Sequence[Arch]: ...
    def check_together(self, archs: Sequence[Any]) -> None: ...


GRAMMARS: dict[str, Grammar] = {"cuda": cuda_archs, "rocm": amdgpu_archs}
VENDORS = (*GRAMMARS, "cpu")


def split_tokens(written: str | Iterable[str | int]) -> list[str]:
    items = [written] if isinstance(written, str) else written
    return [token for item in items for token in re.split(r"[;,\s]+", str(item)) if token]


def sort_archs(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Each architecture once, in the order used in all output."""
    return tuple(sorted(set(archs), key=lambda arch: (arch.vendor, arch.sort_key)))


def parse_arch(name: str) -> Arch:
    """One architecture of any vendor, such as a GPU's."""
    for grammar in GRAMMARS.values():
        try:
            return grammar.parse(name.strip())[0]
        except ConfigError:
            continue
    raise ConfigError(f'"{name}" is not a GPU architecture', "write it as sm_90, 9.0 or gfx90a")


def resolve_archs(
    vendor: str, version: Version, tokens: Sequence[str] | None, find_native: FindNative
) -> tuple[Arch, ...]:
    """The architectures that `tokens` (None: the vendor's default) mean for one toolkit."""
    grammar = GRAMMARS.get(vendor)
    if grammar is None:
        if tokens:
            raise ConfigError(f"{vendor} has no GPU architectures", "remove the list")
        return ()
    if tokens is not None and not tokens:
        raise ConfigError("the architecture list is empty", f'name some, or "{grammar.DEFAULT}"')
    found: list[Arch] = []
    for token in tokens or [grammar.DEFAULT]:
        names = map(str, find_native(vendor)) if token.lower() == "native" else [token]
        found += [arch for name in names for arch in grammar.expand(name, version)]
    archs = sort_archs(found)
    grammar.check_together(archs)
    return archs
