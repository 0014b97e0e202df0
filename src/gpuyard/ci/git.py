"""What has changed in a checkout since it parted from another commit."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import ConfigError


@dataclass(frozen=True)
class Changes:
    root: Path
    base: str
    # Absolute; committed or not, and both names of a renamed file.
    files: list[Path]

    def before(self, name: str) -> bytes | None:
        """A file in `root` as it was at the base."""
        try:
            return _git(self.root, "show", f"{self.base}:./{name}")
        except ConfigError:
            return None


def changes_since(root: Path, ref: str) -> Changes:
    top = Path(os.fsdecode(_git(root, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    base = _git(top, "merge-base", "--end-of-options", ref, "HEAD").decode().strip()
    listed = _git(top, "diff", "--name-only", "--no-renames", "-z", base)
    listed += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    return Changes(root, base, [top / name for name in os.fsdecode(listed).split("\0") if name])


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise ConfigError("git is not installed") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise ConfigError(said or "there is no common commit")
    return done.stdout
