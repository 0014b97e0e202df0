"""Read from CMake's trace what a project consulted that CMake itself does not watch."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gpuyard.toolchain.programs import cmake_program

_READS = re.compile(r"READ|STRINGS|MD5|SHA\w+|SIZE|TIMESTAMP|COPY|COPY_FILE|INSTALL")
_PROBES = ("EXISTS", "IS_DIRECTORY", "IS_SYMLINK", "IS_READABLE", "IS_EXECUTABLE")
_FIND_KEYWORDS = ("NAMES", "HINTS", "PATHS", "PATH_SUFFIXES", "DOC", "ENV", "VALIDATOR", "REQUIRED")
_ANY_DEPTH = "**"


@dataclass
class TracedInputs:
    # Files whose content matters.
    files: set[str] = field(default_factory=set)
    # Globs and plain paths of which only the matching names matter.
    patterns: set[str] = field(default_factory=set)
    # The source directory of each ExternalProject, by name.
    sub_builds: dict[str, str] = field(default_factory=dict)
    downloads: bool = False


class Matches(NamedTuple):
    digest: str
    # The result stays the same for as long as these keep their signatures.
    paths: list[str]


def read_trace(path: Path, ignored: Sequence[Path]) -> TracedInputs:
    """Leave out the commands of CMake's modules, and files and commands below `ignored`."""
    skipped = tuple(f"{folder}/" for folder in ignored)
    modules, *others = (
        f'"file":{json.dumps(folder)[:-1]}'.encode()
        for folder in (str(cmake_program().parents[1]), *skipped)
    )
    trace, current = TracedInputs(), Path()
    with path.open("rb") as lines:
        for line in lines:
            if modules in line or b'"cmd"' not in line:
                continue
            if b'/CMakeLists.txt"' not in line and any(map(line.__contains__, others)):
                continue  # most lines, and parsing them is slow
            call = json.loads(os.fsdecode(line))
            if call["frame"] == 1 and call["file"].endswith("/CMakeLists.txt"):
                current = Path(call["file"]).parent
            if not call["file"].startswith(skipped):
                words = [word for argument in call["args"] for word in argument.split(";") if word]
                _add_call(trace, [call["cmd"].lower(), *words], current)
    trace.files = {file for file in trace.files if not f"{file}/".startswith(skipped)}
    trace.patterns = {each for each in trace.patterns if not f"{each}/".startswith(skipped)}
    return trace


def _add_call(trace: TracedInputs, words: list[str], current: Path) -> None:
    match words:
        case ["file", "GLOB" | "GLOB_RECURSE" as kind, _, *arguments]:
            for before, word in pairwise(["", *arguments]):
                keywords = ("LIST_DIRECTORIES", "RELATIVE")
                if before not in keywords and word not in (*keywords, "CONFIGURE_DEPENDS"):
                    pattern = current / word
                    deep = pattern.parent / _ANY_DEPTH / pattern.name
                    trace.patterns.add(str(pattern if kind == "GLOB" else deep))
        case ["aux_source_directory", folder, *_]:
            trace.patterns.add(str(current / folder / "*.[cC]*"))
        case ["file", "DOWNLOAD", *_]:
            trace.downloads = True
        case ["file", "COPY" | "INSTALL", *arguments] if "DESTINATION" in arguments:
            for source in arguments[: arguments.index("DESTINATION")]:
                trace.files.update(files_in(current / source))
                trace.patterns.add(str(current / source / _ANY_DEPTH / "*"))
        case ["file", kind, file, *_] if _READS.fullmatch(kind):
            trace.files.add(str(current / file))
        case ["if" | "elseif", *arguments]:
            probed = (word for before, word in pairwise(arguments) if before in _PROBES)
            trace.patterns.update(word for word in probed if word.startswith("/"))
        case ["find_file" | "find_path" | "find_library" | "find_program", _, *arguments]:
            trace.patterns.update(_candidates(arguments))
        case ["find_package", name, *arguments]:
            files = [f"{name}Config.cmake", f"{name.lower()}-config.cmake"]
            below = ["", "cmake", f"lib/cmake/{name}", f"share/cmake/{name}", f"share/{name}"]
            tops = (Path(word) for word in arguments if word.startswith("/"))
            trace.patterns.update(str(top / b / f) for top in tops for b in below for f in files)
        case ["include", file, *arguments] if "OPTIONAL" in arguments:
            trace.patterns.add(str(current / file))
        case ["execute_process", *arguments]:
            paths = (str(current / word) for word in arguments)
            trace.files.update(filter(os.path.isfile, paths))
            if any(word.rpartition("/")[2] == "git" for word in arguments):
                trace.files.update(_git_head(current))
        case ["externalproject_add", name, *arguments] if "SOURCE_DIR" in arguments[:-1]:
            trace.sub_builds[name] = str(current / arguments[arguments.index("SOURCE_DIR") + 1])


def _candidates(arguments: list[str]) -> Iterator[str]:
    """List what a find command may try in the directories that the project itself names."""
    words, keyword = [], ""
    for word in arguments:
        if word in _FIND_KEYWORDS or word.startswith("NO_"):
            keyword = word
        elif keyword not in ("DOC", "ENV", "VALIDATOR"):
            words.append((keyword, word))
    names = [word for key, word in words if key in ("", "NAMES") and not word.startswith("/")]
    files = [file for name in names for file in (name, f"lib{name}.so", f"lib{name}.a")]
    suffixes = ["", *(word for key, word in words if key == "PATH_SUFFIXES")]
    for top in (word for key, word in words if word.startswith("/") and key != "PATH_SUFFIXES"):
        yield from (str(Path(f"{top}/{suffix}/{file}")) for suffix in suffixes for file in files)


def _git_head(start: Path) -> list[str]:
    """List the files that change with each commit, checkout and tag."""
    for git in (folder / ".git" for folder in (start, *start.parents)):
        if git.is_file():  # a worktree or a submodule
            git = git.parent / git.read_text().removeprefix("gitdir:").strip()
        if git.is_dir():
            return [str(git / name) for name in ("HEAD", "logs/HEAD", "refs/tags")]
    return []


def files_in(source: Path) -> Iterator[str]:
    """List a file, or the files of a source tree."""
    if source.is_file():
        yield str(source)
    for parent, _, files in _walk(str(source)):
        yield from (f"{parent}/{name}" for name in files)


def matches(pattern: str) -> Matches:
    """Evaluate a glob. What changes between builds by itself, such as .git, is left out."""
    found, watched = ["/"], []
    for part in (parts := Path(pattern).parts[1:]):
        if part == _ANY_DEPTH:
            found = [f"{parent}/" for top in found for parent, _, _ in _walk(top.rstrip("/"))]
            watched += found
        elif re.search(r"[*?\[]", part):
            watched += found
            found = [
                f"{parent}{name}/"
                for parent in filter(os.path.isdir, found)
                for name in (os.listdir(parent) if os.access(parent, os.R_OK) else ())  # noqa: PTH208
                if fnmatchcase(name, part) or name == part
            ]
        else:
            paths = [f"{parent}{part}" for parent in found]
            found = [f"{path}/" for path in paths if os.path.lexists(path)]
            watched += [path for path in paths if part == parts[-1] or f"{path}/" not in found]
    return Matches(hashlib.sha256(ascii(sorted(found)).encode()).hexdigest()[:16], watched)


def _walk(top: str) -> Iterator[tuple[str, list[str], list[str]]]:
    for parent, folders, files in os.walk(top):
        # A cell's directory, which is below a package at the repository's root.
        if ".lock" in files and "prefix" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in (".git", ".no-op", "__pycache__")]
        yield parent, folders, files
