"""Run a compile or link command with the cell's architectures in place of those that it names.

    python -m gpuyard.systems.cmake.retarget MODES sm_80,sm_90 COMMAND...

MODES has "replace", for a command that names architectures, and "add", for one that names none.
Only here are all flags seen, whether they came from variables, properties, generator expressions,
imported targets or a Makefile.
"""

import os
import sys
from collections.abc import Collection, Sequence

from gpuyard.model.archs import Arch, archs_part, parse_arch


def retarget(argv: Sequence[str], archs: Sequence[Arch], modes: Collection[str]) -> list[str]:
    vendor = archs_part(archs[0].vendor)
    kept: list[str] = []
    values: list[str] = []
    position = 1
    words = iter(argv)
    for word in words:
        option, equals, value = word.partition("=")
        if option in vendor.ARCH_OPTIONS:
            values.append(value if equals else next(words, ""))
            position = len(kept)
        else:
            kept.append(word)
    applies = ("replace" if values else "add") in modes
    flags = vendor.compiler_flags(archs, values, kept) if applies else None
    return list(argv) if flags is None else [*kept[:position], *flags, *kept[position:]]


if __name__ == "__main__":
    modes, names = (argument.split(",") for argument in sys.argv[1:3])
    command = retarget(sys.argv[3:], list(map(parse_arch, names)), modes)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
