"""Find what builds that gpuyard does not drive have read, from the records that they leave."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuyard.cache.launcher import depfile
from gpuyard.systems import ninja

_DEPFILES = (".d", ".Po", ".Plo")
# Other files end in .d too.
_OBJECT_RULE = re.compile(r"[^\n:]+\.l?o\b[^\n:]*:")


def reads_below(top: Path, *, except_top: bool = False) -> Iterator[str]:
    """Yield the files that Ninja, CMake's Makefiles and compilers' dependency files name."""
    for parent, _, names in os.walk(top):
        folder = Path(parent)
        if ninja.LOG in names and not (except_top and folder == top):
            yield from _ninja_inputs(folder)
        for name in names:
            if name == "Makefile.cmake":
                listed = _text(folder / name).partition("set(CMAKE_MAKEFILE_DEPENDS")[2]
                yield from re.findall(r'"(/.+)"', listed.partition("\n  )")[0])
            elif name.endswith(_DEPFILES):
                text = _text(folder / name)
                if name.endswith("link.d") or _OBJECT_RULE.match(text):
                    yield from (path for path in depfile.parse(text) if path.startswith("/"))


def _ninja_inputs(folder: Path) -> set[str]:
    log = (folder / ninja.LOG).read_bytes()
    inputs = ninja.inputs(folder, []) | ninja.inputs(folder, ["build.ninja"])
    if not (folder / ninja.LOG).exists():  # even a query deletes the log of another Ninja release
        (folder / ninja.LOG).write_bytes(log)
    return inputs


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if file.is_file() else ""
