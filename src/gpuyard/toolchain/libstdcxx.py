"""Make a new GCC's binaries need only the libstdc++ of an old distribution.

They take what that one has from the machine's shared library, so that a process has one std::cout,
one set of locale facets and one record of exceptions. What is newer is linked in, and hidden,
so each binary has its own copy of that part's state.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuyard.elf import archive, edit
from gpuyard.elf.reader import Elf, open_view, read_linkage
from gpuyard.elf.view import ByteView
from gpuyard.model.versions import Version, format_version, parse_version
from gpuyard.toolchain.host import PinnedFiles

HIDE_STATIC_PARTS = "--exclude-libs=libstdc++.a:libstdc++-newer.a"

# By glibc: the C++ runtime that manylinux, and so every distribution with that glibc, promises.
_RUNTIMES: dict[Version, dict[str, Version]] = {
    (2, 17): {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "GCC": (4, 8, 0)},
    (2, 28): {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)},
    (2, 34): {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (11, 0, 0)},
}
_FIRST_WITH_CXX11_ABI = (3, 4, 21)
# The parts that have state: the GLIBCXX that can share each, and a text that shows a copy of it.
_STATE = {
    "streams, locales, error categories and exception handlers": (
        _FIRST_WITH_CXX11_ABI,
        b"terminate called after throwing an instance of",
    ),
    "default std::pmr resource": ((3, 4, 26), b"NSt3pmr12_GLOBAL__N_112newdel_res_tE"),
    "time zone database": ((3, 4, 31), b"tzdb: no version found"),
    # A symbol's name, so a stripped binary does not show it.
    "table of threads in std::atomic::wait": ((3, 4, 35), b"_ZNSt8__detail13__notify_impl"),
}
_EXPORT = re.compile(r"^ *(\d+):.* \d+ (\w+)@@(GLIBCXX|CXXABI)_(\S+)$", re.MULTILINE)
# From GCC 13, <iostream> leaves the start of the streams to the library, and names this function
# to be sure of one that does it. An older one does not.
_STREAMS_MARK = "_ZSt21ios_base_library_initv"
_START_STREAMS = """
#include <ios>
namespace std { void ios_base_library_init() {} }
static std::ios_base::Init streams __attribute__((init_priority(101)));
"""


def runtime_versions(glibc: Version) -> dict[str, Version]:
    """Return the newest symbol versions that a machine with this glibc is sure to have."""
    known = max((version for version in _RUNTIMES if version <= glibc), default=min(_RUNTIMES))
    return {"GLIBC": glibc, **_RUNTIMES[known]}


def split_state(glibc: Version, binaries: Iterable[Path]) -> Iterator[tuple[str, list[Path], str]]:
    """Yield each state that one process may hold twice, the binaries, and how to share it."""
    shared = runtime_versions(glibc)["GLIBCXX"]
    texts = {state: text for state, (since, text) in _STATE.items() if since > shared}
    holders: dict[str, list[Path]] = {state: [] for state in texts}
    for binary in binaries:
        if (linkage := read_linkage(binary)) and linkage.needed:
            with open_view(binary) as view:
                sections = list(Elf(view).sections(".rodata", ".strtab"))
                for state, text in texts.items():
                    holders[state] += [binary] * any(part.contains(text) for part in sections)
    for state, files in holders.items():
        if len(files) > 1 and any(".so" in file.suffixes for file in files):  # not two programs
            enough = [it for it, has in _RUNTIMES.items() if has["GLIBCXX"] >= _STATE[state][0]]
            way_out = "build with the machine's compiler"
            yield (
                state,
                files,
                f'set glibc = "{format_version(min(enough))}"' if enough else way_out,
            )


def limit_libstdcxx(files: PinnedFiles, cxx: Path, static: Path, glibc: Version) -> None:
    """Write the libstdc++.so that -lstdc++ finds. Without one, it finds the `static` library."""
    allowed = runtime_versions(glibc)
    if allowed["GLIBCXX"] < _FIRST_WITH_CXX11_ABI:
        return  # its locales lack the facets of today's std::string, so the two cannot be mixed
    shared, newer = files.gcc_dir / "libstdc++-older.so", files.gcc_dir / "libstdc++-newer.a"
    files.run("strip", "--strip-debug", "-o", shared, files.sysroot / "lib64/libstdc++.so.6")
    old_names, new_indices = {_STREAMS_MARK}, set()
    for index, name, family, version in _EXPORT.findall(
        files.run("readelf", "--dyn-syms", "--wide", shared)
    ):
        if version[0].isdigit() and parse_version(version) > allowed[family]:
            new_indices.add(int(index))
        else:
            old_names.add(name)
    library = bytearray(shared.read_bytes())
    edit.withdraw(memoryview(library), new_indices)
    shared.write_bytes(library)
    newer.write_bytes(_without(static.read_bytes(), old_names))

    source, start = files.gcc_dir / "streams.cpp", files.gcc_dir / "streams.o"
    source.write_text(_START_STREAMS, encoding="utf-8")
    files.run(cxx, "-O2", "-fPIC", "-pipe", "-c", source, "-o", start)
    files.run("ar", "rsD", newer, start)  # which also writes the index anew
    script = f"GROUP ( {shared.name} {newer.name} )\n"
    (files.gcc_dir / "libstdc++.so").write_text(script, encoding="utf-8")


def _without(static: bytes, names: set[str]) -> bytearray:
    """Whole members cannot be dropped: one holds both old symbols and new."""
    changed = bytearray(static)
    for member in archive.members(ByteView(static, "libstdc++.a")):
        if member.startswith(b"\x7fELF"):
            edit.undefine(memoryview(changed)[member.start : member.start + member.size], names)
    return changed
