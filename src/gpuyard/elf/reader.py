"""Read the parts of ELF that an audit needs. pyelftools is too slow to import."""

import errno
import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuyard.elf.view import ByteView, check_count, damaged, out_of_memory
from gpuyard.errors import AuditError
from gpuyard.model.versions import Version, parse_version

MAGIC = b"\x7fELF"

_BYTE_ORDERS = {1: "<", 2: ">"}
_WORDS = {1: "I", 2: "Q"}
_PROGRAM_HEADERS = {"I": "28xI10xHH", "Q": "32xQ14xHH"}  # their offset, size and number
_MACHINES = {3: "i686", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64"}
_ET_REL = 1
_SHT_NULL, _SHT_SYMTAB, _SHT_DYNAMIC, _SHT_NOBITS, _SHT_DYNSYM = 0, 2, 6, 8, 11
_SHT_VERNEED, _SHT_VERSYM = 0x6FFFFFFE, 0x6FFFFFFF
_PT_GNU_STACK, _PF_X = 0x6474E551, 1
_STB_LOCAL, _STB_WEAK = 0, 2
_SHN_XINDEX = 0xFFFF
_DT_NULL, _DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 0, 1, 14, 15, 29
_MAX_DYNAMIC_ENTRIES = 4096
_LONGEST_SECTION_NAME = 128
_SYMBOL_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([0-9]{1,4}(?:\.[0-9]{1,4})*)")
# Versions that have no number, and the release that brought each.
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


@dataclass(frozen=True)
class Linkage:
    """What a file asks of the machine that loads it."""

    machine: str = ""  # as `uname -m` prints it
    needed: tuple[str, ...] = ()
    soname: str | None = None
    runpath: tuple[str, ...] = ()
    # The newest symbol version that it needs of GLIBC, GLIBCXX, CXXABI and GCC.
    floors: Mapping[str, Version] = field(default_factory=dict, hash=False)


class Symbol(NamedTuple):
    name: str
    size: int
    other: int


class DynamicSymbols(NamedTuple):
    exported: set[str]
    # Those that it cannot load without; and those of them that ask for no symbol version.
    imported: set[str]
    unversioned: set[str]


class _Section(NamedTuple):
    name_at: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


@contextmanager
def open_view(path: Path, shown_as: Path | None = None) -> Iterator[ByteView]:
    """Map a regular file into memory, and put its name on any error in reading it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield ByteView(data, "the file")
    except MemoryError:
        raise out_of_memory().at(str(shown_as or path)) from None
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise out_of_memory().at(str(shown_as or path)) from None
        raise AuditError(
            f"{shown_as or path}: {error.strerror}", "check the path and its permissions"
        ) from None
    except AuditError as error:
        raise error.at(str(shown_as or path)) from None


def read_linkage(path: Path) -> Linkage | None:
    """Return None for anything but an ELF file."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with open_view(path) as view:
        return Elf(view).linkage() if view.startswith(MAGIC) else None


def read_dynamic_symbols(path: Path) -> DynamicSymbols:
    with open_view(path) as view:
        return Elf(view).dynamic_symbols()


class Elf:
    def __init__(self, view: ByteView) -> None:
        self._view = view
        magic, width, order, self.abi_version = view.unpack("4sBB2xB")
        if magic != MAGIC or width not in _WORDS or order not in _BYTE_ORDERS:
            raise damaged(f"{view.name} has no valid ELF header")
        self._order, self._word = _BYTE_ORDERS[order], _WORDS[width]
        header = view.unpack(self._layout("16xHHIWWWI6xHHH"))
        kind, self.machine, self.version, _, _, self._table, self.flags = header[:7]
        self._stride, self._count, self._names = header[7:]
        self.is_object = kind == _ET_REL
        self.has_sections = self._table != 0
        self._section_layout = self._layout("IIWWWWI")
        if self.has_sections:
            # Numbers too large for the file's header stand in the first section's.
            *_, count, names = view.unpack(self._section_layout, self._table)
            self._count = self._count or count
            self._names = names if self._names == _SHN_XINDEX else self._names
            check_count(self._count, "sections")
            view.part("the section table", self._table, self._count * self._stride)
        else:
            self._count = 0

    @property
    def size(self) -> int:
        """The bytes up to the end of the section table, which linkers put last."""
        return int(self._table + self._count * self._stride)

    def sections(self, *prefixes: str) -> Iterator[ByteView]:
        """Yield the contents of the sections whose names start with one of `prefixes`."""
        total = 0
        for name, section in self._named(prefixes):
            if section.kind != _SHT_NOBITS:
                if (total := total + section.size) > self._view.size:
                    raise damaged("its sections overlap")
                yield self._contents(section, name)

    def outside(self, *prefixes: str) -> Iterator[ByteView]:
        """Yield the parts of the file between the sections that `sections` would yield."""
        offset = 0
        for start, size in sorted((each.start, each.size) for each in self.sections(*prefixes)):
            if (start := start - self._view.start) > offset:
                yield self._view.part(self._view.name, offset, start - offset)
            offset = max(offset, start + size)
        yield self._view.part(self._view.name, offset)

    def follow_pointer(self, pointer: ByteView) -> int | None:
        """Return the file offset to which a pointer in a linked file's data leads."""
        loaded = [it for it in map(self._section, range(self._count)) if it.address]
        loaded = [it for it in loaded if it.kind != _SHT_NOBITS]
        at = pointer.start - self._view.start
        (target,) = pointer.unpack(self._layout("W"))
        holder = next((it for it in loaded if 0 <= at - it.offset < it.size), None)
        if holder and not target:  # some linkers write it only into its relocation
            address = holder.address + at - holder.offset
            layout = self._layout("WWW")
            for table in self.sections(".rela.dyn"):
                rows = table.head(table.size - table.size % struct.calcsize(layout))
                addends = (
                    it for where, _, it in struct.iter_unpack(layout, rows) if where == address
                )
                target = next(addends, target)
        for section in loaded:
            if 0 <= target - section.address < section.size:
                return int(self._view.start + section.offset + target - section.address)
        return None

    def section_sizes(self, *prefixes: str) -> dict[str, int]:
        """Return sizes by name, also of sections that take no space in the file."""
        return {name: section.size for name, section in self._named(prefixes)}

    def has_removed(self, prefix: str) -> bool:
        """Look for a section whose contents a tool has taken out, leaving its header."""
        return any(section.kind == _SHT_NOBITS for _, section in self._named((prefix,)))

    def symbols(self) -> list[Symbol]:
        """Read the symbol table or, in a stripped file, the dynamic one."""
        found = self._table_of(_SHT_SYMTAB) or self._table_of(_SHT_DYNSYM)
        if not found:
            return []
        entries, strings = found
        wide = self._word == "Q"
        layout, stride = (self._layout("IxB10xQ"), 24) if wide else (self._layout("I4xIxB"), 16)
        check_count(entries.size // stride, "symbols")
        rows = (entries.unpack(layout, offset) for offset in range(0, entries.size, stride))
        return [Symbol(strings.text(at), *(rest[::-1] if wide else rest)) for at, *rest in rows]

    def dynamic_symbols(self) -> DynamicSymbols:
        symbols = DynamicSymbols(set(), set(), set())
        if not (found := self._table_of(_SHT_DYNSYM)):
            return symbols
        entries, strings = found
        layout = self._layout("IBxH16x" if self._word == "Q" else "I8xBxH")
        stride = struct.calcsize(layout)
        versions = self._table_of(_SHT_VERSYM)
        rows = struct.iter_unpack(layout, entries.head(entries.size // stride * stride))
        for index, (name_at, info, section) in enumerate(rows):
            if section and info >> 4 != _STB_LOCAL:
                symbols.exported.add(strings.text(name_at))
            elif info >> 4 not in (_STB_LOCAL, _STB_WEAK):
                symbols.imported.add(name := strings.text(name_at))
                if not versions or versions[0].unpack(self._layout("H"), 2 * index)[0] < 2:
                    symbols.unversioned.add(name)
        return symbols

    def wants_executable_stack(self) -> bool:
        """Check the program header for the stack. Without one, x86's loader assumes it does."""
        table, stride, count = self._view.unpack(self._layout(_PROGRAM_HEADERS[self._word]))
        layout = self._layout("II" if self._word == "Q" else "I20xI")
        for index in range(count):
            kind, flags = self._view.unpack(layout, table + index * stride)
            if kind == _PT_GNU_STACK:
                return bool(flags & _PF_X)
        return _MACHINES.get(self.machine) in ("i686", "x86_64")

    def linkage(self) -> Linkage:
        machine = _MACHINES.get(self.machine, f"ELF machine {self.machine}")
        machine += "le" if (machine, self._order) == ("ppc64", "<") else ""
        tags = {} if self.is_object else self._dynamic_strings()
        # The loader ignores RPATH where there is a RUNPATH, and takes the last of either.
        paths = (tags.get(_DT_RUNPATH) or tags.get(_DT_RPATH) or [""])[-1]
        floors: dict[str, Version] = {}
        for name in () if self.is_object else self._needed_versions():
            if match := _SYMBOL_VERSION.fullmatch(_NAMED_VERSIONS.get(name, name)):
                floors[match[1]] = max(floors.get(match[1], ()), parse_version(match[2]))
        return Linkage(
            machine,
            tuple(tags.get(_DT_NEEDED, ())),
            next(iter(tags.get(_DT_SONAME, ())), None),
            tuple(paths.split(":")) if paths else (),
            dict(sorted(floors.items())),
        )

    def _dynamic_strings(self) -> dict[int, list[str]]:
        tags: dict[int, list[str]] = {}
        if found := self._table_of(_SHT_DYNAMIC):
            entries, strings = found
            for count, offset in enumerate(range(0, entries.size, 16 if self._word == "Q" else 8)):
                check_count(count, "dynamic entries", _MAX_DYNAMIC_ENTRIES)
                tag, value = entries.unpack(self._layout("WW"), offset)
                if tag == _DT_NULL:
                    break
                if tag in (_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH):
                    tags.setdefault(tag, []).append(strings.text(value))
        return tags

    def _needed_versions(self) -> list[str]:
        """Walk the linked list of libraries, each with a linked list of versions."""
        if not (found := self._table_of(_SHT_VERNEED)):
            return []
        entries, strings = found
        names: list[str] = []
        library = 0
        while True:
            count, step, next_library = entries.unpack(self._layout("2xH4xII"), library)
            check_count(len(names) + count, "symbol versions", _MAX_DYNAMIC_ENTRIES)
            version = library
            for _ in range(count):
                version += step
                name_at, step = entries.unpack(self._layout("8xII"), version)
                names.append(strings.text(name_at))
            if not (count and next_library):
                return names
            library += next_library

    def _layout(self, fields: str) -> str:
        """Build a struct format, in which W is a word of the file's width."""
        return self._order + fields.replace("W", self._word)

    def _named(self, prefixes: tuple[str, ...]) -> Iterator[tuple[str, _Section]]:
        if not self.has_sections:
            return
        names = self._contents(self._section(self._names), "the table of section names")
        wanted = tuple(prefix.encode() for prefix in prefixes)
        for section in map(self._section, range(self._count)):
            if section.name_at >= names.size:
                raise damaged("a section's name lies outside the table of names")
            start = names.head(_LONGEST_SECTION_NAME, section.name_at)
            if start.startswith(wanted) and section.kind != _SHT_NULL:
                yield names.text(section.name_at), section

    def _table_of(self, kind: int) -> tuple[ByteView, ByteView] | None:
        """Find the first section of a type, and the string table that it refers to."""
        for section in map(self._section, range(self._count)):
            if section.kind == kind:
                strings = self._contents(self._section(section.link), "a string table")
                return self._contents(section, "a table"), strings
        return None

    def _section(self, index: int) -> _Section:
        if index >= self._count:
            raise damaged(f"there is no section {index}")
        offset = self._table + index * self._stride
        return _Section(*self._view.unpack(self._section_layout, offset))

    def _contents(self, section: _Section, name: str) -> ByteView:
        return self._view.part(name, section.offset, section.size)
