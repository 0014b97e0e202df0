"""Find which releases of a vendor's wheel have the libraries and symbols that a binary needs."""

from collections.abc import Collection
from functools import cache
from itertools import takewhile
from pathlib import Path

from gpuyard.model.tomlfile import Table, read_toml
from gpuyard.model.versions import Version, format_version, parse_version

FOLDER = Path(__file__).parents[1] / "data" / "interfaces"


class Difference(Table, frozen=True):
    """Sonames and symbols that only some releases have."""

    releases: tuple[str, ...]
    names: tuple[str, ...]


class Interface(Table, frozen=True):
    """The releases of one wheel that were compared. They all have what no difference names."""

    releases: tuple[str, ...] = ()
    difference: tuple[Difference, ...] = ()


@cache
def interface_of(wheel: str) -> Interface:
    file = FOLDER / f"{wheel}.toml"
    return read_toml(file, Interface) if file.is_file() else Interface()


def bounds(interface: Interface, linked: str, needs: Collection[str]) -> tuple[str, str]:
    """Return the oldest version that will do, and the first after it that will not.

    The range is unbroken, and holds `linked`, the release that the binary was linked against.
    """
    own = parse_version(linked)
    known = {it for it in map(parse_version, interface.releases) if it[0] == own[0]} - {own}
    lacking: set[Version] = set()
    for difference in interface.difference:
        if any(name in needs for name in difference.names):
            lacking |= known.difference(map(parse_version, difference.releases))
    older = sorted((it for it in known if it < own), reverse=True)
    oldest = min([own, *takewhile(lambda it: it not in lacking, older)])
    before = max((it for it in lacking if it < oldest), default=())
    floor = _shortened(oldest, before)
    if not (after := min((it for it in lacking if it > own), default=())):
        return floor, str(own[0] + 1)
    return floor, _shortened(after, max(it for it in {own, *known} if it < after))


def _shortened(release: Version, before: Version) -> str:
    """Name the whole minor version, unless the interface changed within it."""
    return format_version(release if release[:2] == before[:2] else release[:2])
