"""Find the source or the build's output of which each file of a wheel is a copy."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def find_origins(tree: Path, names: Iterable[str], candidates: Iterable[Path]) -> dict[str, Path]:
    """Map those names in `tree` that have one likeliest origin, with their name and content."""
    by_name = defaultdict(list)
    for path in candidates:
        by_name[path.name].append(path)
    filecmp.clear_cache()  # it goes by size and time
    origins = {}
    for name in names:
        file = tree / name
        same = [it for it in by_name[file.name] if it.is_file() and filecmp.cmp(it, file, False)]
        in_place = [it for it in same if str(it).endswith(f"/{name}")]
        # Any empty __init__.py equals any other.
        likeliest = in_place or (same if file.stat().st_size else [])
        if len(likeliest) == 1:
            origins[name] = likeliest[0]
    return origins


def files_below(top: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(top) for name in names]
