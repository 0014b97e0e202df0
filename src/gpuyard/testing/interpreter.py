"""Let another Python than gpuyard's own run the pytest worker."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuyard import process
from gpuyard.model.versions import parse_version
from gpuyard.toolchain.python import describe

# All are plain Python. Before 3.11, pytest needs more than gpuyard's own Python has.
_PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
_MISSING = "import sys,importlib.util as u; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))"


@contextmanager
def lending_runner(python: Path) -> Iterator[str]:
    """Yield a folder for PYTHONPATH with gpuyard, and with pytest if `python` has none."""
    with process.temporary_directory() as folder:
        missing = process.run([python, "-c", _MISSING, *_PYTEST], cwd=folder).stdout.split()
        can_lend = "pytest" in missing and parse_version(describe(python).version) >= (3, 11)
        for name in ["gpuyard", *(missing if can_lend else ())]:
            if (spec := importlib.util.find_spec(name)) and spec.origin:
                path = Path(spec.origin).parent if spec.parent == name else Path(spec.origin)
                (folder / path.name).symlink_to(path)
        yield str(folder)
