"""Cache one step of a compilation under a key of the caller's choosing, and name its inputs."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from gpuyard.cache.launcher.build import Build, LauncherError
from gpuyard.cache.launcher.ccache import ask
from gpuyard.cache.launcher.command import Command, Result
from gpuyard.cache.launcher.paths import Paths

_LINE_MARKER = re.compile(rb'(\n# \d+ ")((?:[^"\\\n]++|\\.)*+)')
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_SPARE_BYTES = 1 << 20


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in map(os.fsencode, parts):
        hashed.update(b"%d:" % len(part))
        hashed.update(part)
    return hashed.hexdigest()


def stored(build: Build, key: str, outputs: Sequence[Path], make: Callable[[], Result]) -> Result:
    """Get `outputs` from the cache, or have `make` write them. They lie in a scratch folder."""
    packed, depfile = f"{outputs[0]}.entry", f"{outputs[0]}.entry.d"

    def make_and_pack() -> Result:
        made = make()
        if not made.code:
            require_space(outputs[0].parent)
            with Path(packed).open("wb") as file:
                for content in map(Path.read_bytes, outputs):
                    file.writelines([b"%d\n" % len(content), content])
            Path(depfile).write_text(f"part: {os.devnull}\n")
        return made

    # To ccache, it is the compilation of an empty file.
    files = {"-c": os.devnull, "-o": packed, "-MF": depfile, "-MT": "part"}
    result = ask(build, Command("/bin/sh", ["-x", "c"], files), make_and_pack, "none", key)
    if result.hit:
        with Path(packed).open("rb") as file:
            for output in outputs:
                output.write_bytes(file.read(int(file.readline())))
    return result


def require_space(folder: Path) -> None:
    """Some compilers ignore a failed write, and exit with 0 after half of a file."""
    if shutil.disk_usage(folder).free < _SPARE_BYTES:
        raise LauncherError(f"no space left in {folder.parent.parent}")


def portable_text(paths: Paths, preprocessed: bytes) -> bytes:
    """Take the checkout and the store out of the preprocessor's line markers.

    A line of a raw string may look like one, so the caller must look for aliases in its result.
    """

    def unescaped(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1]

    @cache
    def portable(name: bytes) -> bytes:
        path = os.fsdecode(_ESCAPE.sub(unescaped, name))
        if (alias := paths.portable(path)) == path:
            return name
        return os.fsencode(alias.replace("\\", "\\\\").replace('"', '\\"'))

    pieces = _LINE_MARKER.split(b"\n" + preprocessed)
    pieces[2::3] = map(portable, pieces[2::3])
    return b"".join(pieces)[1:]
