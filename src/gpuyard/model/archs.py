"""Architecture lists, for any vendor."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from gpuyard import vendors
from gpuyard.errors import ConfigError
from gpuyard.model.versions import Version


class Arch(Protocol):
    """One architecture: frozen and hashable. `str()` gives the name that users see and type."""

    @property
    def vendor(self) -> str: ...
    @property
    def sort_key(self) -> tuple[int, str]: ...
    @property
    def slug(self) -> str:
        """The name as part of a directory's name."""

    @property
    def cmake(self) -> str:
        """The name as an item of a CMake list."""

    @property
    def machine_code(self) -> "Arch":
        """Itself or, for code that the driver compiles, the first GPU that it is compiled for."""


# A vendor's own type of architecture. Its parts are never given another vendor's.
OwnArch = TypeVar("OwnArch", bound=Arch)
OwnArch_contra = TypeVar("OwnArch_contra", bound=Arch, contravariant=True)


class ArchsPart(Protocol[OwnArch]):
    """What `vendors/*/archs.py` provides."""

    @property
    def DEFAULT(self) -> str: ...
    @property
    def EXAMPLES(self) -> tuple[str, ...]:
        """For hints, and the list that `init` writes."""

    @property
    def ARCH_OPTIONS(self) -> tuple[str, ...]:
        """Options of its compiler, each followed by a value."""

    @property
    def REFUSAL(self) -> str:
        """A regex for the compiler's or CMake's error about an architecture."""

    @property
    def WRAPPED_COMPILERS(self) -> tuple[str, ...]:
        """Those that take no default list from the environment."""

    def compiler_flags(
        self, archs: Sequence[OwnArch], replaced: Sequence[str], command: Sequence[str]
    ) -> list[str] | None:
        """Select `archs` in place of the values `replaced`; None if `command` must keep those."""

    def read_list(self, tokens: Sequence[str], has_semicolons: bool, /) -> Sequence[str]:
        """Rewrite the tokens whose meaning depends on how their list is written."""

    def parse(self, token: str) -> Sequence[OwnArch]: ...
    def expand(self, token: str, version: Version) -> Sequence[OwnArch]: ...
    def check_together(self, archs: Sequence[OwnArch]) -> None: ...
    def cmake_variables(self, archs: Sequence[OwnArch]) -> dict[str, str]: ...


# Takes a vendor, and gives the architectures of its GPUs in this machine.
FindNative = Callable[[str], Sequence[Arch]]


def archs_part(vendor: str) -> ArchsPart[Arch]:
    return vendors.parts(vendor).archs


def cmake_variables(archs: Sequence[Arch]) -> dict[str, str]:
    """Return the CMake variables that select one vendor's architectures."""
    return archs_part(archs[0].vendor).cmake_variables(archs) if archs else {}


def split_tokens(written: str | Iterable[str | int]) -> list[str]:
    items = [written] if isinstance(written, str) else written
    return [token for item in items for token in re.split(r"[;,\s]+", str(item)) if token]


def sort_archs(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Remove duplicates, and sort into the order used in all output."""
    return tuple(sorted(set(archs), key=lambda arch: (arch.vendor, arch.sort_key)))


def parse_arch(name: str) -> Arch:
    """Parse one architecture of any vendor, such as a GPU's."""
    for vendor in vendors.GPU:
        try:
            return archs_part(vendor).parse(name.strip())[0]
        except ConfigError:
            continue
    examples = (str(parse_arch(archs_part(vendor).EXAMPLES[0])) for vendor in vendors.GPU)
    raise ConfigError(f'"{name}" is not a GPU architecture', f"write it as {' or '.join(examples)}")


def resolve_archs(
    vendor: str, version: Version, written: Sequence[str | int] | None, find_native: FindNative
) -> tuple[Arch, ...]:
    """Expand the items of a list (None: the vendor's default) for one toolkit."""
    tokens = None if written is None else split_tokens(written)
    if vendor == vendors.HOST:
        if tokens:
            raise ConfigError(f"{vendor} has no GPU architectures", "remove the list")
        return ()
    grammar = archs_part(vendor)
    if tokens is not None and not tokens:
        raise ConfigError("the architecture list is empty", f'name some, or "{grammar.DEFAULT}"')
    found: list[Arch] = []
    has_semicolons = any(";" in str(item) for item in written or ())
    for token in grammar.read_list(tokens or [grammar.DEFAULT], has_semicolons):
        names = map(str, find_native(vendor)) if token.lower() == "native" else [token]
        found += [arch for name in names for arch in grammar.expand(name, version)]
    archs = sort_archs(found)
    grammar.check_together(archs)
    return archs
