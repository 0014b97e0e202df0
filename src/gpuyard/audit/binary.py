"""Read one file: its device code, and the libraries that it needs."""

import mmap
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.audit.inventory import FatBinaries, Inventory
from gpuyard.audit.verdict import Image
from gpuyard.elf import archive
from gpuyard.elf import reader as elf
from gpuyard.elf.reader import Elf, Linkage
from gpuyard.elf.view import ByteView
from gpuyard.errors import AuditError
from gpuyard.model.archs import Arch, sort_archs


class BinaryPart(Protocol):
    """What `vendors/*/binary.py` provides."""

    MAGICS: tuple[bytes, ...]  # of its containers, when they are files of their own
    ELF_MACHINE: int

    def read_sections(self, host: Elf, inventory: Inventory, /) -> None: ...
    def read_embedded(self, data: ByteView, inventory: Inventory, /) -> None: ...
    def read_container(self, view: ByteView, inventory: Inventory, /) -> None: ...
    def read_code_object(self, code: Elf, size: int, /) -> Image: ...


_DATA_SECTIONS = (".data", ".rodata", ".ldata", ".lrodata")
MAGIC_SIZE = 64
_READABLE = (
    "give an ELF file, a static archive, a cubin, fatbin or code object, a wheel or a folder"
)


@dataclass(frozen=True)
class Binary:
    path: Path
    # Summed for each architecture and toolkit.
    images: tuple[Image, ...]
    needed: tuple[str, ...] = ()
    soname: str | None = None
    runpath: tuple[str, ...] = ()
    fat_binaries: FatBinaries = ()
    # Code kept as data, which the program loads itself, as cuFFT does. Found only on request.
    embedded: tuple[Image, ...] = ()
    # Code that is no architecture's until a linker or runtime finishes it, such as lto_90.
    intermediate: tuple[str, ...] = ()
    # Device code alone, with no host code around it.
    bare: bool = False

    @property
    def has_device_code(self) -> bool:
        return bool(self.images or self.embedded or self.intermediate)

    @property
    def archs(self) -> tuple[Arch, ...]:
        return sort_archs(image.arch for image in self.images)


@cache
def _formats() -> dict[int, BinaryPart]:
    """Return each vendor's reader, by the ELF machine number of its code objects."""
    return {part.ELF_MACHINE: part for part in vendors.each("binary").values()}


def has_binary_magic(head: bytes) -> bool:
    magics = (magic for format in _formats().values() for magic in format.MAGICS)
    return head.startswith((elf.MAGIC, archive.MAGIC, *magics))


def is_binary(path: Path) -> bool:
    """Check that it is a regular file of a format that `read_binary` reads."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return has_binary_magic(file.read(MAGIC_SIZE))


def read_binary(path: Path, *, embedded: bool = False, shown_as: Path | None = None) -> Binary:
    """Read a file's headers or, to find `embedded` code, all of its data."""
    name = shown_as or path
    try:
        # Opening a pipe would wait for ever.
        if not path.stat().st_size or not path.is_file():
            raise AuditError("it is empty, or not a regular file", _READABLE)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _read(ByteView(data, "the file"), name, Inventory() if embedded else None)
    except OSError as error:
        raise AuditError(
            f"{name}: {error.strerror}", "check the path and its permissions"
        ) from None
    except AuditError as error:
        raise error.at(str(name)) from None


def _read(file: ByteView, path: Path, embedded: Inventory | None) -> Binary:
    inventory = Inventory()
    linkage = Linkage()
    bare = False
    if file.startswith(elf.MAGIC):
        parsed = _read_elf(file, inventory, embedded)
        bare = parsed.machine in _formats()
        linkage = linkage if bare else parsed.linkage()
    elif file.startswith(archive.MAGIC, archive.THIN_MAGIC):
        for member in archive.members(file):
            if member.startswith(elf.MAGIC):
                _read_elf(member, inventory, embedded)
            else:
                _read_container(member, inventory)
    elif not (bare := _read_container(file, inventory)):
        raise AuditError("it is not a binary of a known kind", _READABLE)
    return Binary(
        path,
        inventory.images,
        linkage.needed,
        linkage.soname,
        linkage.runpath,
        inventory.fat_binaries,
        embedded.images if embedded else (),
        tuple(sorted(inventory.intermediate)),
        bare,
    )


def _read_elf(view: ByteView, inventory: Inventory, embedded: Inventory | None) -> Elf:
    parsed = Elf(view)
    if format := _formats().get(parsed.machine):
        inventory.add_fat_binary([format.read_code_object(parsed, view.size)])
        return parsed
    if not parsed.has_sections:
        raise AuditError(
            "its section table was removed, so device code cannot be found",
            "audit the file as it was before sstrip or a packer",
        )
    for format in _formats().values():
        format.read_sections(parsed, inventory)
    if embedded:
        for data in parsed.sections(*_DATA_SECTIONS):
            for format in _formats().values():
                format.read_embedded(data, embedded)
    return parsed


def _read_container(view: ByteView, inventory: Inventory) -> bool:
    for format in _formats().values():
        if view.startswith(*format.MAGICS):
            format.read_container(view, inventory)
            return True
    return False
