"""Backends, and the cells that they are built in."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuyard import vendors
from gpuyard.errors import ConfigError, choices_hint
from gpuyard.model.archs import Arch
from gpuyard.model.rows import HOST_PLATFORM, TOOLKIT_KEY
from gpuyard.model.variants import PLAIN, Variant
from gpuyard.model.versions import Version, parse_version

BUILD_TYPES = ("Release", "Debug", "RelWithDebInfo")
PLATFORMS = ("linux-x86_64", "linux-aarch64")
RELOCATABLE_SUFFIX = "-relocatable"
_LONGEST_ARCH_PART = 60


@dataclass(frozen=True)
class Backend:
    """A vendor's toolkit at one version (fetched, or installed at `root`), for one platform."""

    vendor: str
    version: str = ""
    root: Path | None = None
    host_compiler: str = ""
    glibc: str = ""
    platform: str = HOST_PLATFORM  # the one that binaries are built for
    # Globs of the caller's variables that its compilers get, as [build] lists them.
    pass_env: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def is_cross(self) -> bool:
        return self.platform != HOST_PLATFORM

    @property
    def name(self) -> str:
        return f"{self.vendor}-{self.version}" if self.version else self.vendor

    @property
    def label(self) -> str:
        """The name for messages, which tells a cross build from the native one."""
        return f"{self.name} for {self.platform}" if self.is_cross else self.name

    @property
    def release(self) -> Version:
        return parse_version(self.version)

    def is_among(self, names: Iterable[str] | None) -> bool:
        """Check that a `vendors` list covers it. No list covers every backend."""
        return names is None or any(name.lower() in (self.vendor, self.name) for name in names)

    @property
    def toolkit_version(self) -> str:
        """The version that `Row.toolkit` bounds; empty for a vendor that no SDK is tied to."""
        return self.version if self.vendor == TOOLKIT_KEY else ""


@dataclass(frozen=True)
class Cell:
    """One backend, one platform, one architecture list, one build type and one variant."""

    backend: Backend
    archs: tuple[Arch, ...]
    build_type: str = BUILD_TYPES[0]
    # Linked with no path of this machine, to be shipped. It has a build directory of its own.
    relocatable: bool = False
    variant: Variant = PLAIN

    @property
    def platform(self) -> str:
        return self.backend.platform

    @property
    def name(self) -> str:
        """Unique among cells, and safe as a folder name."""
        archs = "-".join(arch.slug for arch in self.archs)
        if len(archs) > _LONGEST_ARCH_PART:
            archs = f"{len(self.archs)}archs_{hashlib.sha256(archs.encode()).hexdigest()[:10]}"
        machine = self.platform.partition("-")[2] if self.backend.is_cross else ""
        parts = [self.backend.name, machine, archs, self.build_type.lower(), self.variant.name]
        return "-".join(filter(None, parts))

    @property
    def kind(self) -> str:
        """The build type and the variant, for messages: "Release asan"."""
        return f"{self.build_type} {self.variant.name}".rstrip()

    def with_variant(self, variant: Variant) -> "Cell":
        """Return this plain cell as a variant, whose host compiler replaces the backend's."""
        compiler = variant.host_compiler or self.backend.host_compiler
        return replace(self, backend=replace(self.backend, host_compiler=compiler), variant=variant)


def split_backend_name(name: str) -> tuple[str, str] | None:
    """Split a well-formed name, VENDOR-X.Y or cpu, into vendor and version."""
    vendor, _, version = name.partition("-")
    if name == vendors.HOST or (vendor in vendors.GPU and re.fullmatch(r"[0-9]+\.[0-9]+", version)):
        return vendor, version
    return None


def parse_platform(text: str) -> str:
    if (platform := text.strip().lower()) not in PLATFORMS:
        usual = re.sub("arm64|sbsa", "aarch64", re.sub("amd64|x64|x86-64", "x86_64", platform))
        raise ConfigError(f'unknown platform "{text}"', choices_hint(usual, PLATFORMS))
    return platform


def parse_build_type(text: str) -> str:
    for build_type in BUILD_TYPES:
        if text.lower() == build_type.lower():
            return build_type
    raise ConfigError(f'unknown build type "{text}"', choices_hint(text, BUILD_TYPES))
