"""Leave links and one compilation database in a cell's directory, for editors."""

import os
from pathlib import Path

import msgspec

from gpuyard.editors.clangd import Entry, for_clangd
from gpuyard.toolchain.files import ToolchainFiles
from gpuyard.toolchain.programs import ninja_program
from gpuyard.toolchain.protocol import Toolchain

COMPILE_COMMANDS = "compile_commands.json"
EDITOR_FOLDER = "editor"  # where the presets build
# Through these links, committed presets reach what lies elsewhere on each machine.
TOOLCHAIN_LINK = "toolchain.cmake"
NINJA_LINK = "ninja"
TOOLKIT_LINK = "toolkit"
VENDORED_LINK = "vendored-first.cmake"


def serve_editors(folder: Path, files: ToolchainFiles, vendored_hook: Path) -> None:
    if files.toolchain.root:
        link(folder / TOOLKIT_LINK, files.toolchain.root)
    link(folder / NINJA_LINK, ninja_program())
    link(folder / VENDORED_LINK, vendored_hook)
    if (folder / TOOLCHAIN_LINK).resolve() != files.toolchain_file.resolve():
        (folder / COMPILE_COMMANDS).unlink(missing_ok=True)
    link(folder / TOOLCHAIN_LINK, files.toolchain_file)
    _merge_compile_commands(folder, files.toolchain)


def link(path: Path, target: Path) -> None:
    if not path.is_symlink() or path.readlink() != target:
        path.unlink(missing_ok=True)
        path.symlink_to(target)


def _merge_compile_commands(folder: Path, toolchain: Toolchain) -> None:
    packages, merged = folder / "packages", folder / COMPILE_COMMANDS
    if not packages.exists():
        return
    parts = sorted(packages.glob(f"*/{COMPILE_COMMANDS}"))
    # The folder's own time changes when a package is removed.
    newest = max(path.stat().st_mtime_ns for path in [packages, *parts])
    if merged.exists() and merged.stat().st_mtime_ns == newest:
        return
    draft = merged.with_suffix(".draft")
    entries = [entry for part in parts for entry in _entries(part, toolchain)]
    draft.write_bytes(msgspec.json.encode(entries))
    os.utime(draft, ns=(newest, newest))
    draft.replace(merged)


def _entries(part: Path, toolchain: Toolchain) -> list[Entry]:
    try:
        return for_clangd(msgspec.json.decode(part.read_bytes(), type=list[Entry]), toolchain)
    except (msgspec.DecodeError, ValueError, KeyError, OSError):
        return []  # an editor's aid must not fail a build
