"""A Conan hook: make no package of a build that read files from outside the listed folders."""

from pathlib import Path
from typing import Any

import msgspec

from gpuyard.systems.records import reads_below
from gpuyard.toolchain.readable import Readable


def post_build(conanfile: Any) -> None:
    if listed := conanfile.conf.get("user.gpuyard:readable"):
        readable = msgspec.convert(listed, Readable)
        readable.require(str(conanfile.ref), reads_below(Path(conanfile.folders.base_build)))
