"""Find and describe the Python that extension modules are built for."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from gpuyard import process
from gpuyard.errors import ToolchainError

# Where a prefix holds what Python projects install.
SITE = "lib/python"
# It reads torch's version file, since importing torch takes seconds.
_PROBE = """
import importlib.util, json, os, runpy, site, sys, sysconfig
spec, torch = importlib.util.find_spec("torch"), None
if spec and spec.origin:
    folder = os.path.dirname(spec.origin)
    names = runpy.run_path(os.path.join(folder, "version.py"))
    toolkits = {k: v for k, v in names.items() if isinstance(v, str) and k[0] != "_"}
    torch = dict(folder=folder, version=names["__version__"], toolkits=toolkits)
print("\\n" + json.dumps(dict(
    executable=sys.executable,
    version="%d.%d" % sys.version_info[:2],
    free_threaded=bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    build=sys.version,
    include=sysconfig.get_path("include"),
    extension_suffix=sysconfig.get_config_var("EXT_SUFFIX"),
    site_packages=[path for path in sys.path if path.endswith("-packages")],
    torch=torch,
)))
"""


class Torch(msgspec.Struct, frozen=True):
    folder: str
    version: str
    toolkits: dict[str, str]  # what it was built for, as in torch.version


class Python(msgspec.Struct, frozen=True):
    executable: str
    version: str  # X.Y
    build: str
    include: str
    extension_suffix: str
    site_packages: list[str]
    torch: Torch | None
    free_threaded: bool = False

    @property
    def name(self) -> str:
        """The version as users write it: 3.12, or 3.14t."""
        return self.version + "t" * self.free_threaded


def active_environment() -> str:
    """Return the folder of the active virtual or conda environment; empty if there is none."""
    # Many shells activate conda's base environment unasked.
    conda = os.environ.get("CONDA_DEFAULT_ENV") != "base" and os.environ.get("CONDA_PREFIX")
    prefix = os.environ.get("VIRTUAL_ENV") or conda or ""
    return prefix if prefix and Path(prefix, "bin", "python").is_file() else ""


def active_python() -> Path:
    """Return the Python of the active environment, or else gpuyard's own."""
    prefix = active_environment()
    return Path(prefix, "bin", "python") if prefix not in ("", sys.prefix) else Path(sys.executable)


@cache
def describe(executable: Path) -> Python:
    try:
        # In an empty directory, so that a project's own `torch` folder is not taken for torch.
        with process.temporary_directory() as empty:
            done = process.run([executable, "-c", _PROBE], cwd=empty)
        return msgspec.json.decode(done.stdout.rstrip().rpartition("\n")[2], type=Python)
    except OSError as error:
        cause = error.strerror or str(error)
    except msgspec.DecodeError:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    raise ToolchainError(f"{executable} is not a working Python: {cause}", "choose another Python")


def multiarch_headers(executable: Path) -> list[Path]:
    """Return the two directories of a Python whose headers Debian has split, or else none."""
    real = executable.resolve()
    include = real.parents[1] / "include"
    folders = [include / real.name, include / f"{os.uname().machine}-linux-gnu" / real.name]
    return folders if all(map(Path.is_dir, folders)) else []


@cache
def joined_headers(executable: Path, parent: Path) -> Path | None:
    """Join split headers in one directory, since a pinned compiler does not search /usr/include."""
    if not (folders := multiarch_headers(executable)):
        return None
    joined = parent / f"{folders[0].name}-include"
    joined.mkdir(parents=True, exist_ok=True)
    for name, path in {path.name: path for it in folders for path in it.iterdir()}.items():
        with suppress(FileExistsError):
            (joined / name).symlink_to(path)
    return joined
