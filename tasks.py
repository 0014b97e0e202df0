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


def python(c: Context, *arguments: str, hide: str | None = None) -> str:
    """Run this Python in the repository's root, and return what it printed."""
    command = f"cd {shlex.quote(str(ROOT))} && {shlex.join([sys.executable, *arguments])}"
    return c.run(command, hide=hide, in_stream=False).stdout


@task(
    iterable=["only"],
    help={"only": "such as cudnn or cuda-13.2; may be repeated", "check": "fail if rows differ"},
)
def update_catalog(c: Context, only: list[str], check: bool = False) -> None:
    """Pin the built-in catalog again, from the sources in tools/*catalog.toml."""
    python(c, "tools/update_catalog.py", *only, *(["--check"] if check else []))


@task
def update_schema(c: Context) -> None:
    """Write docs/gpuyard.schema.json from the config's types."""
    if schema := python(c, "-m", "gpuyard", "schema", hide="stdout"):  # --dry prints none
        (ROOT / "docs/gpuyard.schema.json").write_text(schema, encoding="utf-8")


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


for chore in (update_catalog, update_schema, update_requirements):
    namespace.add_task(chore)
