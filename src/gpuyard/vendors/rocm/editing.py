"""Name the layout of Debian's ROCm, and change the files of a staged prefix."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from gpuyard.model.rows import Row

TEMPLATES = Path(__file__).with_name("templates")

# Increase it when a layout's output changes. The templates are hashed automatically.
_REVISION = 4


@cache
def layout_name() -> str:
    digest = hashlib.sha256(str(_REVISION).encode())
    for template in sorted(TEMPLATES.iterdir()):
        digest.update(template.read_bytes())
    return f"rocm-{digest.hexdigest()[:16]}"


def fingerprint(rows: Iterable[Row], *more: str) -> str:
    """Hash what shapes compiled code. Naming one more library must not rebuild every recipe."""
    files = sorted(row.sha256 or row.path for row in rows if not row.when)
    return hashlib.sha256(" ".join([layout_name(), *more, *files]).encode()).hexdigest()


def fill(values: Mapping[str, str], *templates: str) -> bytes:
    text = "".join((TEMPLATES / name).read_text(encoding="utf-8") for name in templates)
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text).encode()


def write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a hard link that other prefixes share
    path.write_bytes(content)
    path.chmod(mode)


def link(path: Path, target: Path, *, replace: bool = False) -> None:
    """Make a relative symlink, unless something that is not a dangling link is there."""
    if replace or not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))
