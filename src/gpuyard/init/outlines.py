"""Say what a Meson project or a Makefile needs, as the CMake commands that `usage` understands."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuyard import vendors
from gpuyard.init.listfile import Invocation
from gpuyard.model.libraries import libraries_parts

MESON_FILE = "meson.build"
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_MESON_PROJECT = re.compile(r"(?m)^project\s*\(\s*'([^']+)'")
_MESON_CALL = re.compile(r"\b(project|add_languages|dependency|find_program|find_library)\s*\(")
_OPTIONAL = re.compile(r"\brequired\s*:\s*(?!true\b)\w")
# A compiler, a rule that leaves that to Make's own, or another Make.
_BUILDS = re.compile(
    r"\b(\w*CC|CXX|\w*C(XX)?FLAGS|LDLIBS|MAKE|gcc|cc|clang|nvcc|hipcc|make -C)\b|[gc]\+\+|\.o\b"
    r"|\b(FC|F77|F90|FFLAGS|gfortran|mpi(cc|cxx|fort|f77|f90))\b|(?m:^-?include\s)"
)
_COMPILES = re.compile(r"\$[({](CC|CXX|NVCC|HIPCC)[)}].* -[co] |\.o\b")
# It is the Makefile's compiler, or the Makefile looks for it.
_MPI_COMPILER = re.compile(
    r"(?m)(^(CC|CXX|FC|F77|F90) *[:?]?= *|\b(which|command -v) )"
    r"mpi(cc|cxx|c\+\+|fort|f77|f90)[\s)]"
)
_SET_TO_BIT = re.compile(r"(?m)^(\w+)[ \t]*[:?]?=[ \t]*([01])[ \t]*(?:#|\r?$)")
_TESTS_GPU = re.compile(r"(?i)(\bifn?eq|\$\(if)\b.*\$[({]GPU[)}]")


def meson_name(text: str) -> str:
    """Return the name of the project that a meson.build starts, if it does."""
    return found[1] if (found := _MESON_PROJECT.search(text)) else ""


def folder_name(folder: Path) -> str:
    """Name a project by its folder, less the version that an unpacked release has there."""
    return re.sub(r"(?<=.)-v?\d+(\.\d+)+$", "", folder.name)


def builds_code(makefile: str) -> bool:
    return bool(_BUILDS.search(_COMMENT.sub("", makefile)))


def compiles_itself(makefile: str) -> bool:
    """Check for a rule that compiles, where `builds_code` also takes a call of another Make."""
    return bool(_COMPILES.search(_COMMENT.sub("", makefile)))


def outline(system: str, folder: Path, texts: Sequence[str]) -> list[Invocation]:
    """Describe a project by its build files. The top one comes first."""
    text = _COMMENT.sub("", "\n".join(texts))
    name = meson_name(text) if system == "meson" else folder_name(folder)
    commands = _of_meson(text) if system == "meson" else _of_makefiles(text)
    linked = tuple(re.findall(r"(?<![\w-])-l[\w+-]+", text))
    # No rule tells which of them a build comes to.
    return [
        Invocation("project", (name,)),
        *commands,
        Invocation("link_libraries", linked, conditional=True),
    ]


def _of_makefiles(text: str) -> Iterator[Invocation]:
    if _MPI_COMPILER.search(text):
        yield Invocation("find_package", ("MPI", "REQUIRED"))
    for language, words in _languages():
        if re.search(rf"(?i)\b({words})\b", text):
            yield Invocation("enable_language", (language,))
    for name, value in _SET_TO_BIT.findall(text):
        if name.upper() != "GPU" or _TESTS_GPU.search(text):  # or it is a device's number
            yield Invocation("set", (name, value))


def _of_meson(text: str) -> Iterator[Invocation]:
    for call in _MESON_CALL.finditer(text):
        arguments = text[call.end() :].partition(")")[0]
        names = re.findall(r"'([^'\n]+)'", arguments)
        is_indented = text[text.rfind("\n", 0, call.start()) + 1].isspace()
        is_optional = is_indented or bool(_OPTIONAL.search(arguments))
        asked = names[1:] if call[1] == "project" else names[:1]
        languages = [it for it, words in _languages() if _has_any(words, [it.lower()], asked)]
        for language in languages:
            yield Invocation("enable_language", (language,), conditional=is_optional)
            if is_optional:
                yield Invocation("check_language", (language,))
        if call[1] == "find_library" or (call[1] == "dependency" and languages):
            linked = names[1:] if call[1] == "dependency" else names[:1]
            yield Invocation("link_libraries", tuple(f"-l{it}" for it in linked), conditional=True)
        elif call[1] == "dependency" and names:
            is_required = not is_optional and "fallback" not in arguments
            yield Invocation("find_package", (names[0], *["REQUIRED"] * is_required), is_optional)


def _has_any(pattern: str, words: Sequence[str], names: Iterable[str]) -> bool:
    return any(name.lower() in words or re.fullmatch(pattern, name) for name in names)


def _languages() -> Iterator[tuple[str, str]]:
    """Yield each vendor's language, and a pattern of the words that show its use."""
    for vendor, part in libraries_parts().items():
        driver = vendors.parts(vendor).toolkit.VENDOR.driver or vendor
        yield part.CMAKE_NAMES.language, f"{driver}|{vendor}_?(home|path)"
