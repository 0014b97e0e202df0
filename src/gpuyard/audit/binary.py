"""One file: the device code in it, and the libraries it needs."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuyard import vendors
from gpuyard.audit.findings import FatBinaries, Findings
from gpuyard.audit.image import Image
from gpuyard.elf import archive
from gpuyard.elf import reader as elf
from gpuyard.elf.reader import Elf, Linkage
from gpuyard.elf.span import Span
from gpuyard.errors import AuditError
from gpuyard.model.archs import Arch, sort_archs


class BinaryPart(Protocol):
    """What `vendors/*/binary.py` provides."""

    @property
    def MAGICS(self) -> tuple[bytes, ...]: ...
    @property
    def ELF_MACHINE(self) -> int: ...
    def read_sections(self, host: Elf, findings: Findings, /) -> None: ...
    def read_embedded(self, data: Span, findings: Findings, /) -> None: ...
    def read_container(self, span: Span, findings: Findings, /) -> None: ...
    def read_code_object(self, code: Elf, size: int, /) -> Image: ...


_FORMATS: tuple[BinaryPart, ...] = tuple(vendors.each("binary").values())
_BY_MACHINE = {format.ELF_MACHINE: format for format in _FORMATS}
_DATA_SECTIONS = (".data", ".rodata", ".ldata", ".lrodata")
MAGICS = (elf.MAGIC, archive.MAGIC, *(magic for format in _FORMATS for magic in format.MAGICS))
MAGIC_SIZE = max(map(len, MAGICS))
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


def is_binary(path: Path) -> bool:
    """Whether it is a regular file that starts as something `read_binary` reads."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(MAGIC_SIZE).startswith(MAGICS)


def read_binary(path: Path, *, embedded: bool = False, shown_as: Path | None = None) -> Binary:
    """Finding `embedded` code means reading all the file's data, and not just its headers."""
    name = shown_as or path
    try:
        # Opening a pipe would wait for ever.
        if not path.stat().st_size or not path.is_file():
            raise AuditError("it is empty, or not a regular file", _READABLE)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _read(Span(data, "the file"), name, Findings() if embedded else None)
    except OSError as error:
        raise AuditError(f"{name}: {error.strerror}", "check the path and its rights") from None
    except AuditError as error:
        raise error.at(str(name)) from None


def _read(file: Span, path: Path, embedded: Findings | None) -> Binary:
    findings = Findings()
    linkage = Linkage()
    bare = False
    if file.startswith(elf.MAGIC):
        parsed = _read_elf(file, findings, embedded)
        bare = parsed.machine in _BY_MACHINE
        linkage = linkage if bare else parsed.linkage()
    elif file.startswith(archive.MAGIC, archive.THIN_MAGIC):
        for member in archive.members(file):
            if member.startswith(elf.MAGIC):
                _read_elf(member, findings, embedded)
            else:
                _read_container(member, findings)
    elif not (bare := _read_container(file, findings)):
        raise AuditError("it is not a binary of a known kind", _READABLE)
    return Binary(
        path,
        findings.images,
        linkage.needed,
        linkage.soname,
        linkage.runpath,
        findings.fat_binaries,
        embedded.images if embedded else (),
        tuple(sorted(findings.intermediate)),
        bare,
    )


def _read_elf(span: Span, findings: Findings, embedded: Findings | None) -> Elf:
    parsed = Elf(span)
    if format := _BY_MACHINE.get(parsed.machine):
        findings.add_fat_binary([format.read_code_object(parsed, span.size)])
        return parsed
    if not parsed.has_sections:
        raise AuditError(
            "its section table was removed, so device code cannot be found",
            "audit the file as it was before sstrip or a packer",
        )
    for format in _FORMATS:
        format.read_sections(parsed, findings)
    if embedded:
        for data in parsed.sections(*_DATA_SECTIONS):
            for format in _FORMATS:
                format.read_embedded(data, embedded)
    return parsed


def _read_container(span: Span, findings: Findings) -> bool:
    for format in _FORMATS:
        if span.startswith(*format.MAGICS):
            format.read_container(span, findings)
            return True
    return False
