"""Make the one program that a cell's builds put before each compiler."""

import hashlib
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from gpuyard import process
from gpuyard.cache.launcher.build import PREFIX
from gpuyard.files import replacing
from gpuyard.model.rows import HOST_PLATFORM
from gpuyard.toolchain.protocol import Toolchain

NAME = "gpuyard-launcher"
# Every virtual environment of one Python gives the same command.
PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
_SCRIPT = str(Path(__file__).with_name("launch.py"))
_SOURCE = Path(__file__).with_suffix(".c")


def client_path(cell_folder: Path) -> Path:
    """It is named after its source, and so is the same from run to run."""
    return cell_folder / "launcher" / hashlib.sha256(_source()).hexdigest()[:12] / NAME


def provide_client(path: Path, toolchain: Toolchain, home: Path) -> None:
    """Copy in the compiled `client.c`. Without a C compiler for this machine, write a script."""
    if os.access(path, os.X_OK):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("draft")
    draft.unlink(missing_ok=True)
    if not _place_compiled(draft, toolchain.native or toolchain, home):
        draft.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([*PYTHON, _SCRIPT])} "$@"\n'))
        draft.chmod(0o755)
    draft.replace(path)


def _place_compiled(program: Path, toolchain: Toolchain, home: Path) -> bool:
    """The store keeps a copy, since compiling it takes as long as fifty cache hits."""
    compiler = toolchain.host.compilers.get("C")
    if not compiler or toolchain.cell.platform != HOST_PLATFORM:
        return False
    digest = hashlib.sha256(bytes(compiler) + _source()).hexdigest()[:12]
    kept = home / "toolchains" / f"{toolchain.cell.backend.name}-launcher-{digest}" / NAME
    with suppress(OSError):
        if _succeeds([shutil.copy(kept, program)], program.parent):
            return True
    source = program.with_name(_SOURCE.name)
    source.write_bytes(_source())
    # Its glibc may be newer than this machine's.
    commands: list[process.Argv] = [[compiler, "-std=gnu99", source, "-o", program], [program]]
    if not all(_succeeds(argv, program.parent) for argv in commands):
        return False
    with suppress(OSError), replacing(kept) as copy:  # the store may be read-only
        shutil.copy(program, copy)
    return True


def _succeeds(argv: process.Argv, scratch: Path) -> bool:
    env = {"PATH": os.pathsep.join(os.get_exec_path()), "TMPDIR": str(scratch)}
    with suppress(OSError):
        return not process.run(argv, env=env).returncode
    return False


def _source() -> bytes:
    values = {"PYTHON": PYTHON[0], "SCRIPT": _SCRIPT, "FOLDER_VARIABLE": f"{PREFIX}FOLDER"}
    lines = (f"#define {name} {_literal(value)}\n" for name, value in values.items())
    return "".join(lines).encode() + _SOURCE.read_bytes()


def _literal(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
