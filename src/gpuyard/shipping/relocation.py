"""Make the files of a tree find each other from wherever the tree is put."""

import hashlib
import os
import re
import shutil
import sysconfig
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuyard import process
from gpuyard.elf.reader import Linkage
from gpuyard.errors import BuildError
from gpuyard.shipping.libraries import host_binaries
from gpuyard.store.manifest import walk

_ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})")
_DEFINES_COMMAND = re.compile(rb"(?i)\b(function|macro)\s*\(")


def programs_folder() -> str:
    """Return the directory of the programs that came with gpuyard's dependencies."""
    return sysconfig.get_path("scripts")


def patchelf(*arguments: str | Path) -> str:
    path = os.pathsep.join([programs_folder(), *os.get_exec_path()])
    done = process.run([shutil.which("patchelf", path=path) or "patchelf", *arguments])
    if done.returncode:
        raise BuildError(
            f"patchelf failed on {Path(arguments[-1]).name}: {done.stderr.strip()}",
            "check the free disk space, and that the file is not damaged",
        )
    return done.stdout.strip()


def origin_path(binary: Path, folder: Path) -> str:
    return f"$ORIGIN/{os.path.relpath(folder, binary.parent)}".removesuffix("/.")


def relative_runpath(binary: Path, linkage: Linkage, prefix: Path, tree: Path) -> list[str]:
    """Keep the entries that hold anywhere. One in `prefix` moves to the same place in `tree`."""
    entries = []
    for entry in linkage.runpath:
        if _ORIGIN.match(entry):
            entries.append(entry)
        elif Path(entry).is_relative_to(prefix):
            entries.append(origin_path(binary, tree / Path(entry).relative_to(prefix)))
    return entries


def searched_folders(binary: Path, runpath: Iterable[str]) -> list[Path]:
    expanded = (_ORIGIN.sub(lambda _: str(binary.parent), entry) for entry in runpath)
    return [Path(os.path.normpath(entry)) for entry in expanded]


def set_runpath(binary: Path, linkage: Linkage, entries: Sequence[str]) -> None:
    if (unique := tuple(dict.fromkeys(entries))) != linkage.runpath:
        binary.chmod(binary.stat().st_mode | 0o200)
        # Unlike --remove-rpath, this overwrites the old text.
        patchelf("--set-rpath", ":".join(unique or ["$ORIGIN"]), binary)


def link_within(tree: Path, prefix: Path) -> None:
    """Have each binary find the tree's libraries, and search no directory of this machine."""
    names = [name for name, _ in walk(tree) if ".so" in name]
    places = {(_scheme(name), Path(name).name): (tree / name).parent for name in names}
    for binary, linkage in host_binaries(tree).items():
        runpath = relative_runpath(binary, linkage, prefix, tree)
        for needed in linkage.needed:
            if (name := Path(needed).name) != needed:  # it has no soname
                patchelf("--replace-needed", needed, name, binary)
            place = places.get((_scheme(str(binary.relative_to(tree))), name))
            if place and not any((it / name).exists() for it in searched_folders(binary, runpath)):
                runpath.append(origin_path(binary, place))
        set_runpath(binary, linkage, runpath)


def _scheme(name: str) -> str:
    """Name the part of a wheel that an installer puts in a place of its own, such as `scripts`."""
    return found[0] if (found := re.match(r"[^/]+\.data/[^/]+/", name)) else ""


def relocate_text_and_links(tree: Path, prefix: Path, pinned: Sequence[Path]) -> None:
    """Replace the prefix's path in CMake configs, pkg-config files and symlinks.

    A library of a `pinned` compiler or toolkit gets its plain name: users have their own.
    """
    for name, entry in walk(tree):
        path = tree / name
        if entry.is_symlink() and (target := path.readlink()).is_relative_to(prefix):
            path.unlink()
            path.symlink_to(os.path.relpath(tree / target.relative_to(prefix), path.parent))
        elif entry.is_file(follow_symlinks=False) and path.suffix in (".cmake", ".pc"):
            text, up = path.read_bytes(), os.fsencode(os.path.relpath(tree, path.parent))
            for root in pinned:
                text = _with_plain_names(text, root)
            mention = re.escape(os.fsencode(prefix)) + rb"(?![\w.-])"
            if path.suffix == ".pc":
                path.write_bytes(re.sub(mention, b"${pcfiledir}/" + up, text))
            else:
                path.write_bytes(_relocated_cmake(text, mention, up))


def _relocated_cmake(text: bytes, mention: bytes, up: bytes) -> bytes:
    top, definition = b"${CMAKE_CURRENT_LIST_DIR}/" + up, b""
    if _DEFINES_COMMAND.search(text) and re.search(mention, text):
        # A function or a macro sees its caller's list directory, so the file keeps its own.
        digest = hashlib.sha256(re.sub(mention, up, text)).hexdigest()[:12]
        variable = f"_IMPORT_PREFIX_{digest}".encode()
        top, definition = b"${%s}" % variable, b'set(%s "%s" CACHE INTERNAL "")\n' % (variable, top)
    # Nothing is expanded in a bracket argument. A path there stays, for the check of leaks.
    pattern = rb"(?s)(?<![^\s(])(\[(=*)\[.*?\]\2\])|" + mention
    body = re.sub(pattern, lambda found: found[1] or top, text.removeprefix(BOM_UTF8))
    return definition + body


def _with_plain_names(text: bytes, root: Path) -> bytes:
    """Write -lNAME, which serves both in a list of libraries and in a string of flags."""
    # An imported target's location must be a file. Its path stays, for the check of leaks.
    locations = [rb"\w*LOCATION\w*", *re.findall(rb'LOCATION\w*\s+"?\$\{(\w+)\}', text)]
    pattern = rb'(\b(?:%s)\s+"?)?%s/[\w./+-]*?/lib([\w+-]+)\.(?:so|a)[.\d]*(?![\w./+-])' % (
        b"|".join(locations),
        re.escape(os.fsencode(root)),
    )
    return re.sub(pattern, lambda found: found[0] if found[1] else b"-l" + found[2], text)
