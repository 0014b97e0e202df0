"""Write the files that a shard does not make, so that its build tool goes on to the rest."""

import os

LINK = "--link"  # the launcher's first argument when it stands before a linker


def write_stand_in(argv: list[str], *, program: bool) -> bool:
    """Return False if the command names no output. They never leave the shard's directory."""
    if "-o" not in argv[:-1]:
        return False
    with open(output := argv[argv.index("-o") + 1], "wb") as file:
        # A step after the link may run it, as to list its tests.
        file.write(b"#!/bin/sh\n" if program else b"")
    os.chmod(output, 0o755 if program else 0o644)
    return True
