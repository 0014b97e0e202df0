"""Turn a build's compile commands into ones that clangd and clang-tidy read without errors."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.toolchain.protocol import Toolchain

Entry = dict[str, str]


class ClangdPart(Protocol):
    """What `vendors/*/clangd.py` provides."""

    def clang_command(
        self, words: Sequence[str], folder: Path, toolchain: Toolchain, /
    ) -> list[str]:
        """Rewrite a command of the vendor's compiler, which runs in `folder`, as one of Clang's."""


def for_clangd(entries: list[Entry], toolchain: Toolchain) -> list[Entry]:
    part = vendors.parts(toolchain.cell.backend.vendor).clangd
    # GCC's own warnings would otherwise be errors under -Werror.
    flags = ["-Wno-unknown-warning-option"]
    if pinned := toolchain.host.pinned:
        flags += [f"--target={pinned.triple}", *pinned.clang_flags]

    def translate(entry: Entry) -> Entry:
        command = entry["command"]
        if part:
            words = shlex.split(command)
            words = part.clang_command(words, Path(entry["directory"]), toolchain)
            command = shlex.join(words if entry["file"] in words else [*words, entry["file"]])
        return entry | {"command": f"{command} {shlex.join(flags)}"}

    return list(map(translate, entries))
