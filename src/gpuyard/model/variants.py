"""Variants: named sets of host flags and options, each built in a cell of its own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuyard.errors import ConfigError, choices_hint
from gpuyard.model.config import VariantTable

COVERAGE_FLAG = "--coverage"
COVERAGE_FOLDER = "coverage"  # of the report, in the cell's folder
_BUILT_IN = {
    "asan": ("-fsanitize=address", "-fno-omit-frame-pointer", "-g"),
    "ubsan": ("-fsanitize=undefined", "-fno-sanitize-recover=all", "-g"),
    "tsan": ("-fsanitize=thread", "-g"),
    "coverage": (COVERAGE_FLAG, "-fprofile-update=atomic", "-O0"),
}
_NAME = re.compile(r"[a-z][a-z0-9_]*(-[a-z0-9_]+)*")
_LONGEST_NAME = 40
# These follow a cell's name in the names of other folders, and of a pipeline's outputs.
_RESERVED_WORDS = {"relocatable", "shard", "packages"}
# Flags also travel in CFLAGS, which make, autoconf and CMake each split and unquote differently.
_FLAG = re.compile(r"-[\w@%+=:,./-]+", re.ASCII)


@dataclass(frozen=True)
class Variant:
    """What a cell adds to the plain build, which is the variant without a name."""

    name: str = ""
    flags: tuple[str, ...] = ()  # for the host compiler and linker
    options: tuple[tuple[str, str | bool | int], ...] = ()  # for every package
    host_compiler: str = ""

    @property
    def sanitizers(self) -> tuple[str, ...]:
        """List what the flags name in -fsanitize=, such as "address"."""
        lists = (flag.partition("=")[2] for flag in self.flags if flag.startswith("-fsanitize="))
        return tuple(dict.fromkeys(name for names in lists for name in names.split(",")))

    @property
    def measures_coverage(self) -> bool:
        return COVERAGE_FLAG in self.flags

    @property
    def is_instrumented(self) -> bool:
        return bool(self.sanitizers) or self.measures_coverage


PLAIN = Variant()


def find_variant(name: str, tables: Mapping[str, VariantTable]) -> Variant:
    """Look up a variant, or `PLAIN` for no name. A table adds to the built-in one of its name."""
    if not (key := name.strip().lower()):
        return PLAIN
    if key not in (known := {**_BUILT_IN, **tables}):
        raise ConfigError(f'unknown variant "{name}"', choices_hint(key, known))
    table = tables.get(key, VariantTable())
    flags = (*_BUILT_IN.get(key, ()), *table.flags)
    return Variant(key, flags, tuple(table.options.items()), table.host_compiler)


def check_variant(name: str, table: VariantTable) -> None:
    """Refuse a name or a flag that a build could not use as it is written."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ConfigError(
            "this cannot be part of a cell's name",
            f"use up to {_LONGEST_NAME} lower-case letters, digits, _ and -, a letter first",
        )
    if reserved := _RESERVED_WORDS.intersection(name.split("-")):
        raise ConfigError(f'gpuyard uses "{min(reserved)}" in names of its own', "rename it")
    if name not in _BUILT_IN and not (table.flags or table.options or table.host_compiler):
        raise ConfigError(
            "it changes nothing",
            f"give it flags, options or host_compiler; built in are {', '.join(_BUILT_IN)}",
        )
    for flag in table.flags:
        if not _FLAG.fullmatch(flag):
            raise ConfigError(
                f'flags: "{flag}" is not one plain flag',
                'write each as one word with no quotes, as in ["-DCHECKS=1", "-I/opt/include"]',
            )
