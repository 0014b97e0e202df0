"""Read which versions of other distributions an installed one requires."""

from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuyard.model.versions import format_version, parse_version


def installed_version(name: str, site: Path) -> str:
    """Return an empty text if it is not installed."""
    found = _installed(name, site)
    return found.version if found else ""


@cache
def pins_of(name: str, site: Path) -> dict[str, SpecifierSet]:
    """Follow a distribution's requirements, as far as they are installed in `site`."""
    pins: dict[str, SpecifierSet] = {}
    wanted = [(name, "")]  # with an extra
    for each, extra in wanted:
        found = _installed(each, site)
        for it in map(Requirement, (found and found.requires) or ()):
            if not it.marker or it.marker.evaluate({"extra": extra}):
                key = canonicalize_name(it.name)
                pins[key] = pins.get(key, SpecifierSet()) & it.specifier
                wanted.extend({(key, more) for more in ("", *it.extras)} - set(wanted))
    return pins


def overlap(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Check whether some version satisfies both. If one does, so does one at or near a bound."""
    bounds = [it.version.removesuffix(".*") for it in (*one, *other) if it.operator != "==="]
    releases = ((*parse_version(it), 0, 0, 0, 0, 0)[:5] for it in bounds)
    candidates = ["0", *bounds, *(format_version((*it, 1)) for it in releases)]
    return any((one & other).contains(it, prereleases=True) for it in candidates)


def _installed(name: str, site: Path) -> Distribution | None:
    return next(iter(distributions(name=name, path=[str(site)])), None)
