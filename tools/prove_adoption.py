"""Build outside projects, unmodified: pip install, `gpuyard init`, nox."""

import argparse
import json
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

from gpuyard.cli.terminal import TerminalReporter
from gpuyard.errors import GpuyardError
from gpuyard.model.catalog import read_rows
from gpuyard.model.checks import require
from gpuyard.model.workspace import gpuyard_home
from gpuyard.store.store import Store

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECTS = Path(__file__).with_name("outside_projects.toml")


def install_wheel(scratch: Path) -> Path:
    """The folder of programs of a new environment, which has only gpuyard's wheel installed."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(scratch)]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    [wheel] = scratch.glob("*.whl")
    venv.create(scratch / "venv", with_pip=True)
    programs = scratch / "venv/bin"
    subprocess.run([programs / "pip", "install", "--quiet", "--no-compile", wheel], check=True)
    return programs


def adopt(source: Path, programs: Path, archs: str) -> str:
    """What is wrong, if anything."""
    if subprocess.call([programs / "gpuyard", "init"], cwd=source):
        return "init failed"
    session = ["-s", "build-cuda-13.2", "--", "--json", *(["--archs", archs] if archs else [])]
    built = subprocess.run([programs / "nox", *session], cwd=source, stdout=subprocess.PIPE)
    if built.returncode:
        return "the build failed"
    artifacts = json.loads(built.stdout)["artifacts"]
    lists = [" ".join(artifact["archs"]) for artifact in artifacts if artifact["archs"]]
    print(f"{len(artifacts)} binaries, {len(lists)} with device code: {sorted(set(lists))}")
    return "" if lists else "no binary holds device code"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--archs", default="", help="in place of those that init proposes")
    arguments = parser.parse_args()
    known = {row.name: row for row in read_rows(PROJECTS)}
    for name in arguments.names:
        require("project", name, known)
    rows = [known[name] for name in arguments.names or known]
    archives = Store(gpuyard_home(), reporter=TerminalReporter()).archives(rows)
    faults = []
    with tempfile.TemporaryDirectory() as scratch:
        programs = install_wheel(Path(scratch))
        for row, archive in zip(rows, archives, strict=True):
            with tarfile.open(archive) as files:
                files.extractall(scratch, filter="data")
            faults.append(adopt(Path(scratch, row.strip_prefix), programs, arguments.archs))
            print(f"{row.label}: {faults[-1] or 'built'}\n", flush=True)
    return int(any(faults))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except GpuyardError as error:
        sys.exit(f"error: {error.message}\n  hint: {error.hint}")
