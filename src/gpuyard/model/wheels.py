"""The `[wheel]` table, and the versions of Python and torch that it names."""

import re

from gpuyard.errors import ConfigError
from gpuyard.model.tomlfile import Table


class WheelMatrix(Table, frozen=True):
    """Which wheels to build for each backend."""

    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    unlabelled: str = ""


def parse_python(text: str) -> str:
    """Return X.Y, or X.Yt for a free-threaded Python."""
    spelled = re.fullmatch(r"(?:python|c?py?)?3\.?([0-9]{1,2})(?:\.\d+)?(t?)", text.strip().lower())
    if not spelled:
        raise ConfigError(
            f'"{text}" is not a version of Python', "write 3.12, 3.14t, or a Python's path"
        )
    return f"3.{spelled[1]}{spelled[2]}"


def parse_torch(text: str) -> str:
    """Return X.Y or X.Y.Z."""
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", text.strip()):
        raise ConfigError(
            f'"{text}" is not a version of torch',
            "write 2.14 or 2.14.1; the backend chooses among its builds",
        )
    return ".".join(str(int(part)) for part in text.split("."))
