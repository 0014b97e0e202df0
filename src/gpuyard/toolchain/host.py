"""Find the host toolchain: a C++ compiler and C library that the toolkit accepts."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from gpuyard import process, vendors
from gpuyard.errors import ToolchainError
from gpuyard.model.cells import Backend
from gpuyard.model.paths import user_path
from gpuyard.model.versions import Version, format_version, parse_version

_VERSION_MACROS = {
    "clang": ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"),
    "gcc": ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"),
}
_C_NAMES = {"clang++": "clang", "g++": "gcc", "c++": "cc"}
_INSTALL_HINT = "install one (apt install g++, or conda-forge's gxx without root)"


@dataclass(frozen=True)
class HostLimits:
    """The host toolchains that a toolkit accepts."""

    compilers: Mapping[str, range] = field(default_factory=dict)  # major versions; empty: any


@dataclass(frozen=True)
class HostToolchain:
    """The compiler and C library with which host code is built."""

    cxx: Path
    family: str
    version: Version
    glibc: Version
    note: str = ""

    def __str__(self) -> str:
        return f"{self.family} {format_version(self.version)}"

    @property
    def compilers(self) -> dict[str, Path]:
        """Map CMake languages to this compiler, and to the C compiler next to it."""
        c_name = re.sub(r"clang\+\+|[gc]\+\+", lambda name: _C_NAMES[name[0]], self.cxx.name)
        cc = self.cxx.with_name(c_name)
        return {"CXX": self.cxx} | ({"C": cc} if cc != self.cxx and cc.exists() else {})

    @property
    def identity(self) -> str:
        return f"{self}, glibc {format_version(self.glibc)}"

    @property
    def conan_settings(self) -> dict[str, str]:
        return {
            "compiler": self.family,
            "compiler.version": str(self.version[0]),
            "compiler.libcxx": "libstdc++11",
        }


def find_host(backend: Backend, limits: HostLimits) -> HostToolchain:
    """Take the config's compiler, else the default one, else the newest that fits on PATH."""
    supported = limits.compilers
    default = _configured(backend) if backend.host_compiler else _default()
    if not supported or _fits(default, supported):
        return default
    ranges = " or ".join(f"{name} {span[0]} to {span[-1]}" for name, span in supported.items())
    problem = f"{backend.name} supports {ranges}, but {default.cxx} is {default}"
    others = () if backend.host_compiler else _versioned(supported)
    if chosen := next((other for other in others if _fits(other, supported)), None):
        return replace(chosen, note=f"{problem}: using {chosen.cxx}")
    raise ToolchainError(
        problem,
        f"put g++-{supported['gcc'][-1]} on PATH, or set host_compiler in "
        f'[backend."{backend.name}"]',
    )


def _fits(compiler: HostToolchain, supported: Mapping[str, range]) -> bool:
    return compiler.version[0] in supported.get(compiler.family, ())


def _configured(backend: Backend) -> HostToolchain:
    if compiler := _identify(backend.host_compiler):
        return compiler
    raise ToolchainError(
        f'{backend.name}: host_compiler "{backend.host_compiler}" is not a working GCC or Clang',
        "give a program on PATH, such as g++-13, or its full path",
    )


def _default() -> HostToolchain:
    asked = os.environ.get("CXX", "")
    # Another backend's exports name that toolkit's compiler, which must not leak in.
    if asked == os.environ.get("GPUYARD_EXPORTED_CXX") or (asked and _is_gpu_driver(asked)):
        asked = ""
    for name in filter(None, [asked, "g++", "c++", "clang++"]):
        if compiler := _identify(name):
            ignored = f'CXX="{asked}" is not one working GCC or Clang: using {compiler.cxx}'
            return replace(compiler, note=ignored) if asked and name != asked else compiler
    raise ToolchainError("no working C++ compiler is on PATH", _INSTALL_HINT)


def _is_gpu_driver(program: str) -> bool:
    toolkits = vendors.each("toolkit").values()
    return any(Path(program).name in getattr(toolkit, "CXX_DRIVERS", ()) for toolkit in toolkits)


def _versioned(supported: Mapping[str, range]) -> Iterator[HostToolchain]:
    for family, program in [("gcc", "g++"), ("clang", "clang++")]:
        names = [f"{program}-{major}" for major in reversed(supported.get(family, ()))]
        yield from filter(None, map(_identify, [*names, program]))


def _identify(name: str) -> HostToolchain | None:
    path = shutil.which(user_path(name))
    return _probe(Path(path).absolute()) if path else None


@cache
def _probe(cxx: Path) -> HostToolchain | None:
    """Read the compiler's macros, which are also right for a wrapper or a private sysroot."""
    done = process.run([cxx, "-E", "-dM", "-x", "c++", "-include", "features.h", os.devnull])
    macros = dict(re.findall(r"^#define (__\w+) ([0-9]+)$", done.stdout, re.MULTILINE))

    def version(*names: str) -> Version:
        return parse_version(" ".join(macros.get(name, "") for name in names))

    for family, names in _VERSION_MACROS.items():
        if done.returncode == 0 and names[0] in macros:
            return HostToolchain(
                cxx, family, version(*names), version("__GLIBC__", "__GLIBC_MINOR__")
            )
    return None
