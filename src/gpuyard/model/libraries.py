"""The toolkit libraries that a package may name in `libs`. Each vendor lists its own."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, Protocol

from gpuyard import vendors

_MISSING = re.compile(
    r"fatal error: '?([\w./-]+)'?:? (?:No such file|file not found)"
    r'|\b(\w+::\w+)"?\s+but\s+the\s+target'
    r"|(?:cannot find|unable to find library) -l([\w-]+)"
    r"|\b([\w+-]{1,40}): (?:command )?not found"
    r'|file provided by\s+"([\w-]+)"'
)


class Library(NamedTuple):
    vendor: str
    header: str
    file: str  # lib<file>.so; empty if there are only headers, or a stub
    component: str = ""  # of the vendor's toolkit; empty for a library that is an SDK of its own
    needs: tuple[str, ...] = ()  # other libraries, when they are in another SDK
    static: bool = False  # linked statically as a rule, and never loaded at run time
    paths: tuple[str, ...] = ()  # globs below the toolkit, of which one shows that it is there
    targets: tuple[str, ...] = ()  # the imported CMake targets that it brings, without namespace
    mentions: str = ""  # a pattern for the start of its other headers' and programs' names
    speaks: str = ""  # another vendor, whose language it lets this toolkit compile


class CMakeNames(NamedTuple):
    """How a vendor appears in a CMake project."""

    language: str  # empty if the vendor's is no CMake language
    suffixes: tuple[str, ...]  # of its sources and headers
    packages: tuple[str, ...]  # of find_package, in lower case
    namespaces: tuple[str, ...]  # of imported targets
    switch_words: str  # a pattern for its name in a project's options
    built_in: str  # a pattern for the targets that come with the compiler
    aliases: Mapping[str, str] = {}  # for headers and targets that do not start with a `libs` name
    usual_root: str = ""  # a pattern for the directories that its toolkit is installed in
    cxx_driver: str = ""  # the program that compiles C++ files as device code, if there is one
    runtime_header: str = ""  # what those files include
    # A pattern for a condition by which a project shows that any vendor may compile the language.
    portable: str = ""
    same_major_package: str = ""  # its config refuses a request for another major version
    recipes: tuple[str, ...] = ()  # its libraries that gpuyard builds, also for other GPU vendors
    # By major version, a pattern for much-used names that its headers no longer declare.
    removed_in: Mapping[int, str] = {}


class LibrariesPart(Protocol):
    """What `vendors/*/libraries.py` provides."""

    @property
    def LIBRARIES(self) -> Mapping[str, Library]: ...
    @property
    def CMAKE_NAMES(self) -> CMakeNames: ...


def libraries_parts() -> dict[str, LibrariesPart]:
    return {vendor: vendors.parts(vendor).libraries for vendor in vendors.GPU}


@cache
def known_libraries() -> dict[str, Library]:
    parts = libraries_parts().values()
    return {name: library for part in parts for name, library in part.LIBRARIES.items()}


def providers_of_missing(output: str, vendor: str) -> dict[str, str]:
    """Map each header, target, library or program that a failed build missed to its `libs` name."""
    libraries = {name: one for name, one in known_libraries().items() if one.vendor == vendor}
    found = {}
    for match in _MISSING.finditer(output):
        missing = match[match.lastindex or 0]
        word = missing.rpartition("::")[2]
        exact = [n for n, one in libraries.items() if word in (one.header, one.file, *one.targets)]
        near = [n for n, one in libraries.items() if one.mentions and re.match(one.mentions, word)]
        if exact or near:
            found[missing] = (exact or near)[0]
    return found
