"""Edit symbols in place, in ways that objcopy cannot. For pinned 64-bit little-endian files."""

import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

_SHT_SYMTAB, _SHT_VERSYM = 2, 0x6FFFFFFF
_STB_LOCAL, _STB_GLOBAL = 0, 1
_SYMBOL = struct.Struct("<IBBHQQ")
_NOT_DEFAULT = 0x8000


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


def undefine(member: memoryview, names: Container[str]) -> None:
    """Make an object file refer to those of `names` that it defines."""
    sections = list(_sections(member))
    for table in (section for section in sections if section.kind == _SHT_SYMTAB):
        start, size = sections[table.link].offset, sections[table.link].size
        strings = bytes(member[start : start + size])
        for offset in range(table.offset, table.offset + table.size, _SYMBOL.size):
            at, info, other, defined_in, _, _ = _SYMBOL.unpack_from(member, offset)
            name = strings[at : strings.index(0, at)].decode()
            if defined_in and info >> 4 != _STB_LOCAL and name in names:
                _SYMBOL.pack_into(member, offset, at, _STB_GLOBAL << 4 | info & 15, other, 0, 0, 0)


def withdraw(library: memoryview, indices: Container[int]) -> None:
    """Turn dynamic symbols from NAME@@VERSION into NAME@VERSION, which no new link takes."""
    for table in (section for section in _sections(library) if section.kind == _SHT_VERSYM):
        versions = library[table.offset : table.offset + table.size].cast("H")
        for index in range(len(versions)):
            versions[index] |= _NOT_DEFAULT * (index in indices)


def _sections(file: memoryview) -> Iterator[_Section]:
    table, stride, count = struct.unpack_from("<40xQ10xHH", file)
    for index in range(count):
        yield _Section(*struct.unpack_from("<4xI16xQQI", file, table + index * stride))
