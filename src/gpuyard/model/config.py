"""The shape of gpuyard.toml. The docstrings become the descriptions in its JSON Schema."""

from typing import Annotated

from msgspec import Meta

from gpuyard.model.cache import CacheSettings
from gpuyard.model.conan import ConanSettings
from gpuyard.model.includes import IncludeRule
from gpuyard.model.rows import Row
from gpuyard.model.tomlfile import Table

FILE_NAME = "gpuyard.toml"
LOCK_NAME = "gpuyard.lock"
MIRROR_KINDS = ("archives", "pypi", "conda", "debian", "debian-snapshot")

Options = dict[str, str | bool | int]


class BackendTable(Table, frozen=True):
    """A vendor's toolkit at one version, and what to build it for."""

    archs: str | int | tuple[str | int, ...] | None = None
    build_types: tuple[str, ...] = ("Release",)
    split: bool = False
    root: str = ""
    host_compiler: str = ""
    needs: tuple[str, ...] = ()
    default: bool = True


class PackageExtras(Table, frozen=True):
    """What a package also takes for one vendor or backend."""

    libs: tuple[str, ...] = ()
    test_libs: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    options: Options = {}
    archs_option: str = ""


class PackageTable(PackageExtras, frozen=True):
    """A CMake project with install() rules."""

    path: str = ""
    vendors: tuple[str, ...] | None = None
    backend: dict[str, PackageExtras] = {}


class RecipeExtras(Table, frozen=True):
    """The version and options of a recipe for one vendor or backend."""

    version: str = ""
    libs: tuple[str, ...] = ()
    options: Options = {}


class RecipeTable(RecipeExtras, frozen=True):
    """How to build the Conan recipe in third_party/<name>."""

    backend: dict[str, RecipeExtras] = {}


class BuildTable(Table, frozen=True):
    """Limits on the whole build."""

    jobs: Annotated[int, Meta(ge=1, le=9999)] | None = None
    memory_per_job_mib: Annotated[int, Meta(ge=1)] = 2048


class Config(Table, frozen=True):
    """What a repository builds with gpuyard."""

    backend: dict[str, BackendTable] = {}
    package: dict[str, PackageTable] = {}
    third_party: dict[str, RecipeTable] = {}
    sdk: tuple[Row, ...] = ()
    mirrors: dict[str, str | tuple[str, ...]] = {}
    build: BuildTable = BuildTable()
    cache: CacheSettings = CacheSettings()
    conan: ConanSettings = ConanSettings()
    include: tuple[IncludeRule, ...] = ()
