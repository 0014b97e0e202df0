"""Run a compile or link command with the cell's architectures in place of those that it names.

    python -m gpuyard.builder.retarget sm_80,sm_90 COMMAND...

It stands before every command of a package with `force_archs`. Only here are all flags seen,
whether they came from variables, properties, generator expressions or imported targets.
"""

import os
import sys
from collections.abc import Sequence

from gpuyard.model.archs import Arch, archs_part, parse_arch


def retarget(argv: Sequence[str], archs: Sequence[Arch]) -> list[str]:
    """Leave a command as it is if it names no architecture, as the host compiler's do."""
    vendor = archs_part(archs[0].vendor)
    kept: list[str] = []
    values: list[str] = []
    position = 0
    words = iter(argv)
    for word in words:
        option, equals, value = word.partition("=")
        if option in vendor.ARCH_OPTIONS:
            values.append(value if equals else next(words, ""))
            position = len(kept)
        else:
            kept.append(word)
    flags = vendor.compiler_flags(archs, values, kept) if values else None
    return list(argv) if flags is None else [*kept[:position], *flags, *kept[position:]]


if __name__ == "__main__":
    command = retarget(sys.argv[2:], [parse_arch(name) for name in sys.argv[1].split(",")])
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
