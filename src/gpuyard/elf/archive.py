"""Read static archives."""

from collections.abc import Iterator
from itertools import count

from gpuyard.elf.view import ByteView, check_count, damaged
from gpuyard.errors import AuditError

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"

_HEADER = "16s32x10s2s"
_HEADER_SIZE = 60
_BSD_LONG_NAME = b"#1/"


def members(archive: ByteView) -> Iterator[ByteView]:
    if archive.startswith(THIN_MAGIC):
        raise AuditError("a thin archive holds only the names of its objects", "audit the objects")
    offset = len(MAGIC)
    for number in count():
        if offset >= archive.size:
            return
        check_count(number, "members")
        archive.release_pages(offset)
        name, size, end = archive.unpack(_HEADER, offset)
        if end != b"`\n" or not size.strip().isdigit():
            raise damaged(f"the archive has no member at byte {offset}")
        if name.startswith(b"debian-binary"):
            raise AuditError("it is a Debian package", "unpack it, and audit the folder")
        member = archive.part(f"the member at byte {offset}", offset + _HEADER_SIZE, int(size))
        name_size = name.removeprefix(_BSD_LONG_NAME).strip()
        inline_name = name.startswith(_BSD_LONG_NAME) and name_size.isdigit()
        yield member.part(member.name, int(name_size)) if inline_name else member
        offset += _HEADER_SIZE + member.size + member.size % 2
