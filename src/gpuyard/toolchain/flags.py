"""Bring a variant's flags to the compilers, and find the sanitizers' runtimes that they need."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from gpuyard.elf.reader import read_linkage
from gpuyard.errors import ToolchainError
from gpuyard.toolchain.inherited import probe
from gpuyard.toolchain.protocol import COMPILER_VARIABLES, Toolchain, VariantFlags, vendor_of

# By the name in -fsanitize=: GCC's runtime and clang's. They must be loaded in this order.
_RUNTIMES = {
    "address": ("asan", "asan"),
    "thread": ("tsan", "tsan"),
    "undefined": ("ubsan", "ubsan_standalone"),
}
# A finding aborts, since WILL_FAIL and PASS_REGULAR_EXPRESSION would forgive an exit code.
_FATAL = "halt_on_error=1:abort_on_error=1"
_OPTIONS = {
    # A GPU's driver maps memory into the gap between the shadow regions.
    "address": ("ASAN_OPTIONS", f"{_FATAL}:protect_shadow_gap=0"),
    "thread": ("TSAN_OPTIONS", _FATAL),
    "undefined": ("UBSAN_OPTIONS", f"{_FATAL}:print_stacktrace=1:print_summary=1"),
}
_ONLY_FOR_LINKING = ("-Wl,", "-l", "-L", "-fuse-ld=", "-static", "-rdynamic")


def with_variant(toolchain: Toolchain) -> Toolchain:
    """Add the flags of the cell's variant. They enter the identity, and so every cache's key."""
    variant = toolchain.cell.variant
    if not variant.flags:
        return toolchain
    host = tuple(flag for flag in variant.flags if not flag.startswith(_ONLY_FOR_LINKING))
    vendor = vendor_of(toolchain.cell.backend)
    by_language = {
        language: host if language in COMPILER_VARIABLES else vendor.host_half(toolchain, host)
        for language in toolchain.compilers
    }
    runtimes = dict(_find_runtimes(toolchain))
    link, folder, symbolizer = variant.flags, None, None
    if runtimes and toolchain.is_clang:
        # By default clang links a runtime into each program, and none into a library.
        link, folder = (*link, "-shared-libsan"), next(iter(runtimes.values())).parent
        symbolizer = clang_program(toolchain, "llvm-symbolizer")
    elif runtimes and toolchain.host.pinned:
        folder = toolchain.host.pinned.runtime_dir
    return replace(
        toolchain,
        identity=f"{toolchain.identity}, {' '.join(variant.flags)}",
        library_dirs=tuple(dict.fromkeys(filter(None, [*toolchain.library_dirs, folder]))),
        link_dirs=tuple(dict.fromkeys(filter(None, [*toolchain.link_dirs, folder]))),
        flags=VariantFlags(by_language, link, runtimes, folder, symbolizer),
    )


def sanitizer_options(toolchain: Toolchain) -> dict[str, str]:
    """Return the default of each variable that configures a sanitizer of the cell."""
    symbolizer = toolchain.flags.symbolizer
    more = f':external_symbolizer_path="{symbolizer}"' if symbolizer else ""
    used = (_OPTIONS[name] for name in toolchain.cell.variant.sanitizers if name in _OPTIONS)
    return {variable: default + more for variable, default in used}


def variant_exports(toolchain: Toolchain, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that give make and autoconf the flags, and let their programs run."""
    flags = toolchain.flags
    host = flags.by_language.get("CXX", ())
    added = {"CFLAGS": host, "CXXFLAGS": host, "LDFLAGS": flags.link}
    exports = {
        name: " ".join([env.get(name, ""), *words]).lstrip()
        for name, words in added.items()
        if words
    }
    for name, default in sanitizer_options(toolchain).items():
        exports[name] = ":".join(filter(None, [default, env.get(name)]))  # the last value wins
    return exports


def clang_program(toolchain: Toolchain, name: str) -> str | None:
    """Ask the cell's clang for one of LLVM's programs; None if it has none."""
    return shutil.which(_ask(toolchain, f"-print-prog-name={name}").strip())


def _ask(toolchain: Toolchain, option: str) -> str:
    return probe([toolchain.compilers["CXX"], option], toolchain.cell.backend.pass_env).stdout


def _find_runtimes(toolchain: Toolchain) -> Iterator[tuple[str, Path]]:
    """Yield the soname and the file of each runtime that the variant links."""
    cell, cxx = toolchain.cell, toolchain.compilers["CXX"]
    used = [name for name in _RUNTIMES if name in cell.variant.sanitizers]
    for sanitizer in used[:1] if toolchain.is_clang else used:  # clang's others include ubsan
        gcc, clang = _RUNTIMES[sanitizer]
        stem, machine = f"libclang_rt.{clang}", cell.platform.partition("-")[2]
        names = [f"{stem}.so", f"{stem}-{machine}.so"] if toolchain.is_clang else [f"lib{gcc}.so"]
        answers = (_ask(toolchain, f"-print-file-name={name}") for name in names)
        paths = (Path(answer.strip()) for answer in answers if answer.startswith("/"))
        file = next((path.resolve() for path in paths if path.is_file()), None)
        if not (file and (linkage := read_linkage(file))):
            raise ToolchainError(
                f"{cell.name}: {cxx} has no {names[-1]}, which -fsanitize={sanitizer} needs",
                f"install it, or name another host_compiler in [variant.{cell.variant.name}]",
            )
        yield linkage.soname or file.name, file
