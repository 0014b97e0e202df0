"""gpuyard's tasks, and the chores of this repository."""

import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent

try:
    from invoke import Context, task

    from gpuyard.tasks import namespace
except ModuleNotFoundError:
    sys.exit(f"error: gpuyard is not installed\n  hint: run it as `{ROOT / 'dev'} invoke ...`")


def python(c: Context, *arguments: str) -> None:
    """Run this Python in the repository's root."""
    command = shlex.join([sys.executable, *arguments])
    c.run(f"cd {shlex.quote(str(ROOT))} && {command}", in_stream=False)


@task(
    iterable=["only"],
    help={"only": "such as cudnn or cuda-13.2; may be repeated", "check": "fail if rows differ"},
)
def update_catalog(c: Context, only: list[str], check: bool = False) -> None:
    """Pin the built-in catalog again, from the sources in tools/*catalog.toml."""
    python(c, "tools/update_catalog.py", *only, *(["--check"] if check else []))


@task
def update_interfaces(c: Context) -> None:
    """Compare the releases of NVIDIA's wheels again. Run it when the catalog gains a toolkit."""
    python(c, "tools/update_interfaces.py")


@task(help={"upgrade": "take the newest releases, not only what pyproject.toml forces"})
def update_requirements(c: Context, upgrade: bool = False) -> None:
    """Write requirements.lock from pyproject.toml."""
    python(
        c,
        *("-m", "uv", "pip", "compile", "pyproject.toml", "--all-extras", "--group=dev", "--quiet"),
        *("--universal", "--python-version=3.11", "--generate-hashes"),
        *("--no-header", "--no-annotate", "--output-file=requirements.lock"),
        *(["--upgrade"] if upgrade else []),
    )


for chore in (update_catalog, update_interfaces, update_requirements):
    namespace.add_task(chore)
