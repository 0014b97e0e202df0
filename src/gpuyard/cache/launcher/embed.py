"""Put a fat binary into a host object that was compiled with an empty one."""

import struct
from pathlib import Path

from gpuyard.cache.launcher.build import LauncherError

# ELF64: where the section headers are; and of each, its name, offset, size, link and alignment.
_FILE_HEADER = struct.Struct("<40xQ10xHHH")
_SECTION_HEADER = struct.Struct("<I20xQQI4xQ")
_OFFSET_AND_SIZE = 24
_IN_FIRST_HEADER = 0xFFFF


def with_fatbin(host_object: Path, section: str, fatbin: bytes) -> bytes | None:
    """Return None if there is no such section.

    Code refers only to the section's start, so its content can move to the end and grow.
    """
    image = bytearray(host_object.read_bytes())
    if not image.startswith(b"\x7fELF\x02\x01"):
        raise LauncherError("the host's object is not 64-bit little-endian ELF")
    table, step, count, names_index = _FILE_HEADER.unpack_from(image)
    # From 65,280 sections on, these two numbers stand in the first header.
    _, _, large_count, large_index, _ = _SECTION_HEADER.unpack_from(image, table)
    names_index = large_index if names_index == _IN_FIRST_HEADER else names_index
    names = _SECTION_HEADER.unpack_from(image, table + names_index * step)[1]
    for header in range(table, table + (count or large_count) * step, step):
        name, _, size, _, alignment = _SECTION_HEADER.unpack_from(image, header)
        if image.startswith(f"{section}\0".encode(), names + name):
            if size > 1:  # older clang ends it with a zero
                raise LauncherError(f"the source puts data of its own into {section}")
            content = fatbin + bytes(size)
            image += bytes(-len(image) % (alignment or 1))
            struct.pack_into("<QQ", image, header + _OFFSET_AND_SIZE, len(image), len(content))
            return bytes(image + content)
    return None
