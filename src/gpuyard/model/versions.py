"""Dotted version numbers."""

import re

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    """Extract the numbers in `text`, so that 7.10 sorts after 7.9."""
    return tuple(int(number) for number in re.findall(r"[0-9]{1,18}", text))


def format_version(version: Version) -> str:
    return ".".join(map(str, version))
