"""Paths as users write them."""

import os
from pathlib import Path


def user_path(written: str) -> Path:
    """Expand `~`. As in a shell, and unlike in pathlib, an unknown user stays as written."""
    return Path(os.path.expanduser(written))  # noqa: PTH111
