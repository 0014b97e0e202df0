"""Read the versions that `[wheel]` names, and spell the local labels of backends."""

import re

from gpuyard import vendors
from gpuyard.errors import ConfigError
from gpuyard.model.cells import Backend
from gpuyard.model.versions import Version

# Where torch's label is not the vendor's name and its version: the start, and what joins X and Y.
_LABELS = {"cuda": ("cu", "")}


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


def backend_label(backend: Backend) -> str:
    """Return a backend's local version label, as torch spells it: cu130, rocm7.2 or cpu."""
    start, dot = _LABELS.get(backend.vendor, (backend.vendor, "."))
    return start + backend.version.replace(".", dot)


def label_backend(label: str) -> tuple[str, Version] | None:
    """Return the vendor and the release that such a label names."""
    if label == vendors.HOST:
        return label, ()
    for vendor in vendors.GPU:
        start, dot = _LABELS.get(vendor, (vendor, "."))
        numbers = r"(\d+)\.(\d+)(?:\.\d+)?" if dot else r"(\d+)(\d)"
        if named := re.fullmatch(start + numbers, label):
            return vendor, (int(named[1]), int(named[2]))
    return None
