"""Find the CMake, Meson, Make and Python projects of a repository that no other one holds."""

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.init import extensions, outlines
from gpuyard.init.listfile import Invocation, read_commands
from gpuyard.model.libraries import libraries_parts
from gpuyard.model.pyproject import project_name
from gpuyard.systems.make import tree

LISTS = "CMakeLists.txt"
MAX_BYTES = 2**20  # of each file; includes and commands come early

_GENERATED = re.compile(r"\..*|node_modules|_deps|CMakeFiles|cmake-build-.*|site-packages")
_GENERATED_MARKS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
_VENDORED = re.compile(
    r"(third|3rd)[-_]?party|extern(als?)?([-_]libs?)?|vendor(ed)?|deps|subprojects|vcpkg",
    re.IGNORECASE,
)
_AUXILIARY = re.compile(r"(test|example|sample|benchmark|doc|template)s?|cmake", re.IGNORECASE)
_CXX_SOURCES = {".cc", ".cpp", ".cxx"}
_SOURCES = {*_CXX_SOURCES, ".c", ".h", ".hh", ".hpp", ".inl", ".f", ".f90"}.union(
    *(part.CMAKE_NAMES.suffixes for part in libraries_parts().values())
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
# Comments, strings, `#if 0`, and macros, which may never be expanded.
_MAYBE_UNUSED = re.compile(
    r'(?s)//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"'
    r"|#[ \t]*if[ \t]+0\b.*?(?:#[ \t]*(?:el|endif)|\Z)|#[ \t]*define(?:\\.|[^\n])*"
)
# ROCm's libraries keep their tests and benchmarks in clients/.
_MAYBE_UNBUILT = re.compile(rf"{_AUXILIARY.pattern}|clients", re.IGNORECASE)
_VERSION_TEST = re.compile(r"(?m)^[ \t]*#[ \t]*(el)?if.*(_VERSION|_VER_)")


@dataclass
class Project:
    folder: Path
    # Commands outside the top CMakeLists.txt count as conditional.
    commands: list[Invocation]
    includes: set[str] = field(default_factory=set)
    kernel_includes: set[str] = field(default_factory=set)  # of C++ sources that define a kernel
    file_names: set[str] = field(default_factory=set)
    # For a vendor and a major version of its toolkit, a source that uses what that has removed.
    outdated: dict[tuple[str, int], Path] = field(default_factory=dict)
    is_python: bool = False  # its back end is to build it
    system: str = ""  # "meson" or "make", whose `commands` are only an outline

    @property
    def name(self) -> str:
        """Return the name in project(), or the value of a variable there, or the folder's name."""
        if self.is_python:
            return project_name(self.folder) or outlines.folder_name(self.folder)
        written = self.named("project")[0].first
        values = (c.arguments[1:2] for c in self.named("set") if f"${{{c.first}}}" == written)
        name = "".join(next(values, written))
        return outlines.folder_name(self.folder) if "$" in name else name

    @property
    def folder_words(self) -> list[str]:
        return re.split(r"[\W_]+", self.folder.name.lower())

    def named(self, *names: str) -> list[Invocation]:
        return [command for command in self.commands if command.name in names]


def find_projects(root: Path) -> tuple[list[Project], list[Path]]:
    """Return the projects to build, and the folders of those that a root project displaces."""
    files = dict(_walk(root))
    lists = {folder: _commands(folder / LISTS) for folder in files if LISTS in files[folder]}
    starts = [
        folder
        for folder, commands in lists.items()
        if any(command.name == "project" for command in commands)
        and not _lies_in(_VENDORED, folder, root)
    ]
    added = {folder: _added_folders(folder, lists) for folder in starts}
    tops = [
        folder
        for folder in starts
        if not any(
            folder in added[other] or _lies_in(_AUXILIARY, folder, other)
            for other in starts
            if other != folder
        )
    ]
    pythons = _python_projects(root, files, starts, tops)
    tops = [top for top in tops if not any(map(top.is_relative_to, pythons))] + pythons
    others = _meson_and_make_projects(root, files, tops)
    tops = [top for top in tops if not any(map(top.is_relative_to, others))] + list(others)
    is_one = root in starts or root in pythons or root in others
    displaced = [top for top in tops if top != root] if is_one else []
    projects = []
    for top in [root] if is_one else tops:
        if top in others:
            projects.append(_outlined(top, others[top], files))
            continue
        has_cmake = top not in pythons or extensions.runs_cmake(top)
        project = Project(top, list(lists.get(top, ())), is_python=top in pythons)
        for folder in _own_folders(added.get(top, {top}), files, () if top in pythons else starts):
            for name in files[folder]:
                _read_into(project, folder / name)
        project.commands = project.commands if has_cmake else []
        projects.append(project)
    return projects, displaced


def _python_projects(
    root: Path, files: Mapping[Path, list[str]], starts: Container[Path], tops: Sequence[Path]
) -> list[Path]:
    """List the extensions that lie in no other project, and that are not left to CMake."""
    found: list[Path] = []
    for folder, names in files.items():
        if {"setup.py", "pyproject.toml"}.isdisjoint(names) or not extensions.is_extension(folder):
            continue
        is_aside = _lies_in(_VENDORED, folder, root) or _lies_in(_AUXILIARY, folder, root)
        is_inside = any(top in folder.parents for top in (*found, *tops))
        if not (is_aside or is_inside) and (
            folder not in starts or extensions.is_for_python(folder)
        ):
            found.append(folder)
    return found


def _meson_and_make_projects(
    root: Path, files: Mapping[Path, list[str]], tops: Sequence[Path]
) -> dict[Path, str]:
    """Map the folders of those that lie in no other project to their build systems."""
    found: dict[Path, str] = {}
    for system, names in (("meson", [outlines.MESON_FILE]), ("make", tree.NAMES)):
        for folder in files:
            name = next((it for it in names if it in files[folder]), None)
            taken = [*tops, *found]
            is_aside = _lies_in(_VENDORED, folder, root) or _lies_in(_AUXILIARY, folder, root)
            if not name or is_aside or any(map(folder.is_relative_to, taken)):
                continue
            if system == "meson":
                is_project = bool(outlines.meson_name(_text(folder / name)))
            else:
                is_project = _is_make_project(folder / name, files, taken)
            if is_project:
                inner = [it for it in found if it.is_relative_to(folder)]
                found = {it: found[it] for it in found if it not in inner} | {folder: system}
    return found


def _is_make_project(
    makefile: Path, files: Mapping[Path, list[str]], others: Sequence[Path]
) -> bool:
    """Tell a Makefile that builds code from one that has shortcuts for the projects below it."""
    top = makefile.parent
    own = _files_of(top, files)
    if not (outlines.builds_code(_text(makefile)) and _has_sources(own)):
        return False
    below = [it for it in others if it.is_relative_to(top) and not _lies_in(_AUXILIARY, it, top)]
    # One with no sources of its own, such as build/meson, may be a second way to build the same.
    return not below or (
        not any(_has_sources(_files_of(it, files)) for it in below)
        and any(outlines.compiles_itself(_text(it)) for it in own if it.name in tree.NAMES)
    )


def _files_of(top: Path, files: Mapping[Path, list[str]]) -> list[Path]:
    return [folder / name for folder in _own_folders({top}, files, ()) for name in files[folder]]


def _has_sources(files: Sequence[Path]) -> bool:
    return any(file.suffix.lower() in _SOURCES for file in files)


def _outlined(top: Path, system: str, files: Mapping[Path, list[str]]) -> Project:
    project = Project(top, [], system=system)
    own = _files_of(top, files)
    for file in own:
        _read_into(project, file)
    is_its = outlines.MESON_FILE.__eq__ if system == "meson" else tree.MAKEFILE.fullmatch
    project.commands = outlines.outline(system, top, [_text(it) for it in own if is_its(it.name)])
    return project


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory and its files, parents first, without following symlinks."""
    for place, folders, names in os.walk(root):
        folder = Path(place)
        folders[:] = [name for name in sorted(folders) if not _is_generated(folder / name)]
        yield folder, [name for name in sorted(names) if os.path.isfile(folder / name)]  # noqa: PTH113


def _is_generated(folder: Path) -> bool:
    # A gpuyard cell holds a prefix, which is full of CMake files and headers.
    is_cell = folder.parent.name == "build" and os.path.lexists(folder / ".lock")
    marked = any(os.path.lexists(folder / mark) for mark in _GENERATED_MARKS)
    return is_cell or marked or bool(_GENERATED.fullmatch(folder.name))


def _lies_in(kind: re.Pattern[str], folder: Path, top: Path) -> bool:
    return folder.is_relative_to(top) and any(map(kind.fullmatch, folder.relative_to(top).parts))


def _added_folders(top: Path, lists: Mapping[Path, list[Invocation]]) -> set[Path]:
    """Follow add_subdirectory. A variable in its argument matches anything."""
    found = [top]
    for folder in found:
        for command in lists[folder]:
            if command.name == "add_subdirectory":
                pattern = _folder_pattern(command.first, folder, top)
                # A test that adds the project above it is not that project's parent.
                added = (other for other in lists if other not in top.parents)
                found += [f for f in added if pattern.fullmatch(str(f)) and f not in found]
    return set(found)


def _folder_pattern(argument: str, folder: Path, top: Path) -> re.Pattern[str]:
    base = top if re.match(r"\$\{(CMAKE|PROJECT)_SOURCE_DIR\}", argument) else folder
    relative = re.sub(r"^\$\{(\w+_SOURCE|CMAKE_CURRENT_LIST)_DIR\}/*", "", argument)
    first, *rest = re.split(r"\$\w*\{[^}]*\}+", os.path.normpath(base / relative))
    if not rest:
        return re.compile(re.escape(first))
    return re.compile(f"{re.escape(first)}.+{re.escape(rest[-1])}")


def _own_folders(
    added: set[Path], files: Mapping[Path, list[str]], others: Container[Path]
) -> list[Path]:
    own: dict[Path, None] = {}
    for folder in files:
        inherits = folder.parent in own and folder not in others
        if folder in added or (inherits and not _VENDORED.fullmatch(folder.name)):
            own[folder] = None
    return list(own)


def _read_into(project: Project, file: Path) -> None:
    project.file_names.add(file.name)
    if file.suffix.lower() in _SOURCES:
        text = _text(file)
        includes = _INCLUDE.findall(text)
        project.includes.update(includes)
        if file.suffix.lower() in _CXX_SOURCES and "__global__" in text:
            project.kernel_includes.update(includes)
        if not _lies_in(_MAYBE_UNBUILT, file.parent, project.folder):
            for release in _refusing_releases(text):
                project.outdated.setdefault(release, file.relative_to(project.folder))
    elif (file.name == LISTS or file.suffix == ".cmake") and file != project.folder / LISTS:
        project.commands += [
            # No reading tells when the file is included, so that is one more, unknown, condition.
            command._replace(conditional=True, guards=("", *command.guards))
            for command in _commands(file)
        ]


def _refusing_releases(source: str) -> Iterator[tuple[str, int]]:
    """Yield the vendors' major versions that lack a name in a source that tests no version."""
    for vendor, part in libraries_parts().items():
        for major, names in part.CMAKE_NAMES.removed_in.items():
            is_used = re.search(names, source) and re.search(names, _MAYBE_UNUSED.sub("", source))
            if is_used and not _VERSION_TEST.search(source):
                yield vendor, major


def _commands(file: Path) -> list[Invocation]:
    return list(read_commands(_text(file)))


def _text(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(MAX_BYTES)
