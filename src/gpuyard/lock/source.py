"""Describe what to pin, and the files that an index offers."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import field

from gpuyard.model.rows import HOST_PLATFORM, RegistryFile
from gpuyard.model.tomlfile import Table


class Source(Table, frozen=True):
    """One version of an SDK, in one of the indexes `pypi`, `conda`, `apt`, `redist` and `url`."""

    name: str
    version: str
    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    redist: str = ""
    url: str = ""
    suite: str = ""
    repository: str = ""  # of apt packages; empty: Debian's
    keyring: str = ""  # the keys that sign the apt repository; empty: those that apt trusts
    exclude: tuple[str, ...] = ()
    platforms: tuple[str, ...] = (HOST_PLATFORM,)
    toolkit: str = field(default="", name="cuda")
    strip_prefix: str = ""
    license: str = ""
    default: bool = False
    supplement: bool = False  # adds components to another source, so it need not be a whole SDK


class Platform(NamedTuple):
    """One platform, as each index spells it."""

    wheel: tuple[str, ...]  # patterns of wheel tags
    markers: dict[str, str]
    conda: str
    apt: str
    redist: str


def _linux(machine: str, conda: str, apt: str, redist: str) -> Platform:
    markers = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": machine}
    return Platform((f"manylinux*_{machine}", f"linux_{machine}"), markers, conda, apt, redist)


PLATFORMS = {
    "linux-x86_64": _linux("x86_64", "linux-64", "amd64", "linux-x86_64"),
    # NVIDIA's own "linux-aarch64" is Jetson; Arm servers are "sbsa".
    "linux-aarch64": _linux("aarch64", "linux-aarch64", "arm64", "linux-sbsa"),
    "windows-x86_64": Platform(
        ("win_amd64",),
        {"sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"},
        "win-64",
        "windows",
        "windows-x86_64",
    ),
}


@dataclass(frozen=True)
class Pin:
    """One file of an index, under the index's own names."""

    package: str
    release: str
    sha256: str
    size: int | None
    location: RegistryFile | str  # a string is a URL
    variant: str = ""  # tells apart the files of one package, such as cp311 and cp312
    strip_prefix: str = ""
    needs: tuple[str, ...] = ()  # packages
    license: str = ""
    archs: tuple[str, ...] = ()


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
