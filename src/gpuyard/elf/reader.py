"""Read the parts of ELF that an audit needs. pyelftools is too slow to import."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.elf.view import ByteView, check_count, damaged

MAGIC = b"\x7fELF"

_BYTE_ORDERS = {1: "<", 2: ">"}
_WORDS = {1: "I", 2: "Q"}
_ET_REL = 1
_SHT_NULL, _SHT_DYNAMIC, _SHT_NOBITS = 0, 6, 8
_SHN_XINDEX = 0xFFFF
_DT_NULL, _DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 0, 1, 14, 15, 29
_MAX_DYNAMIC_ENTRIES = 4096
_LONGEST_SECTION_NAME = 128


@dataclass(frozen=True)
class Linkage:
    needed: tuple[str, ...] = ()
    soname: str | None = None
    runpath: tuple[str, ...] = ()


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

    def sections(self, *prefixes: str) -> Iterator[ByteView]:
        """Yield the sections whose names start with one of `prefixes`."""
        if not self.has_sections:
            return
        names = self._contents(self._names, "the table of section names")
        wanted = tuple(prefix.encode() for prefix in prefixes)
        total = 0
        for index in range(self._count):
            name_at, kind, *_ = self._section(index)
            if name_at >= names.size:
                raise damaged("a section's name lies outside the table of names")
            name = names.head(_LONGEST_SECTION_NAME, name_at).partition(b"\0")[0]
            if name.startswith(wanted) and kind not in (_SHT_NULL, _SHT_NOBITS):
                section = self._contents(index, name.decode(errors="replace"))
                if (total := total + section.size) > self._view.size:
                    raise damaged("its sections overlap")
                yield section

    def linkage(self) -> Linkage:
        for index in range(self._count if self.has_sections and not self.is_object else 0):
            _, kind, *_, strings = self._section(index)
            if kind == _SHT_DYNAMIC:
                return self._read_dynamic(
                    self._contents(index, ".dynamic"), self._contents(strings, ".dynstr")
                )
        return Linkage()

    def _read_dynamic(self, entries: ByteView, strings: ByteView) -> Linkage:
        found: dict[int, list[str]] = {
            _DT_NEEDED: [],
            _DT_SONAME: [],
            _DT_RPATH: [],
            _DT_RUNPATH: [],
        }
        stride = 16 if self._word == "Q" else 8
        for count, offset in enumerate(range(0, entries.size, stride)):
            check_count(count, "dynamic entries", _MAX_DYNAMIC_ENTRIES)
            tag, value = entries.unpack(self._layout("WW"), offset)
            if tag == _DT_NULL:
                break
            if tag in found:
                found[tag].append(strings.text(value))
        # The loader ignores RPATH where there is a RUNPATH, and takes the last of either.
        paths = (found[_DT_RUNPATH] or found[_DT_RPATH] or [""])[-1]
        return Linkage(
            tuple(found[_DT_NEEDED]),
            next(iter(found[_DT_SONAME]), None),
            tuple(paths.split(":")) if paths else (),
        )

    def _layout(self, fields: str) -> str:
        """Build a struct format, in which W is a word of the file's width."""
        return self._order + fields.replace("W", self._word)

    def _section(self, index: int) -> tuple[int, ...]:
        if index >= self._count:
            raise damaged(f"there is no section {index}")
        return self._view.unpack(self._section_layout, self._table + index * self._stride)

    def _contents(self, index: int, name: str) -> ByteView:
        *_, offset, size, _ = self._section(index)
        return self._view.part(name, offset, size)
