"""Take outside projects from `gpuyard init` to an audited archive or wheel."""

import argparse
import json
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import tomlkit

from gpuyard.cli.terminal import TerminalReporter, show_table
from gpuyard.errors import AuditError, BuildError, ConfigError, FetchError, GpuyardError
from gpuyard.model.checks import require
from gpuyard.model.config import FILE_NAME
from gpuyard.model.rows import RegistryFile, Row
from gpuyard.model.tomlfile import Table, read_toml
from gpuyard.model.workspace import gpuyard_home, load_workspace
from gpuyard.store.store import Store
from gpuyard.systems.table import SYSTEMS, system_of
from tools.unserved import is_unserved

PROJECTS = Path(__file__).with_suffix(".toml")


class Project(Table, frozen=True):
    """A table of downstream.toml, which describes the keys."""

    name: str
    version: str
    registry: RegistryFile
    sha256: str
    system: Literal["CMake", "Meson", "Make", "Python"]
    backend: str
    ships: str
    tries: str
    arch: str = ""
    has_kernels: bool = True
    folder: str = ""
    torch: str = ""
    edit: str = ""
    edit_summary: str = ""
    quick: bool = False

    @property
    def arguments(self) -> list[str]:
        return ["--torch", self.torch] if self.torch else []

    @property
    def cell(self) -> str:
        return " ".join(filter(None, [self.backend, self.arch, *self.arguments]))

    @property
    def row(self) -> Row:
        return Row(self.name, self.version, registry=self.registry, sha256=self.sha256)


class _Projects(Table, frozen=True):
    project: tuple[Project, ...]


@dataclass(frozen=True)
class Outcome:
    project: Project
    verdict: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float


def read_projects(path: Path = PROJECTS) -> dict[str, Project]:
    return {project.name: project for project in read_toml(path, _Projects).project}


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack an archive into a new folder, and return its top directory."""
    folder.mkdir(parents=True)
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    [top, *others] = folder.iterdir()
    return folder if others else top


def merged(config: Mapping[str, Any], edit: Mapping[str, Any]) -> dict[str, Any]:
    """Add an edit to a config: tables are merged, lists extended, and other values replaced."""
    result = dict(config)
    for key, value in edit.items():
        if isinstance(value, dict):
            result[key] = merged(config.get(key, {}), value)
        else:
            result[key] = [*config.get(key, ()), *value] if isinstance(value, list) else value
    return result


def _gpuyard(source: Path, *arguments: str) -> str:
    print(f"$ gpuyard {' '.join(arguments)}", flush=True)
    command = [sys.executable, "-m", "gpuyard", *arguments]
    done = subprocess.run(command, cwd=source, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BuildError(f"`gpuyard {arguments[0]}` exited with {done.returncode}")
    return done.stdout


def _adopt(project: Project, top: Path) -> Path:
    """Write the project's config, and return its folder."""
    if project.folder:  # only in a clone may a project reach the files above it
        subprocess.run(["git", "init", "--quiet", top], check=True)
    source = top / project.folder
    _gpuyard(source, "init")
    config = source / FILE_NAME
    print(written := config.read_text(encoding="utf-8"), flush=True)
    if project.edit:
        print(f"# Added to that:\n{project.edit}", flush=True)
        edited = merged(tomllib.loads(written), tomllib.loads(project.edit))
        config.write_text(tomlkit.dumps(edited), encoding="utf-8")
    return source


def check_config(project: Project, source: Path) -> None:
    """Check that the config has the table's backend and build system."""
    workspace = load_workspace(source)
    # gpuyard builds any backend of its catalog, so that naming another would be an unseen edit.
    if project.backend not in workspace.config.backend:
        raise ConfigError(f"its config has {list(workspace.config.backend)}, not {project.backend}")
    systems = set(map(system_of, workspace.packages(workspace.backend(project.backend))))
    # `wheel` runs the project's back end, whichever system `build` would take.
    if project.system != "Python" and systems != {SYSTEMS[project.system.lower()]}:
        raise ConfigError(f"its config does not build it with {project.system} alone")


def _ship(project: Project, source: Path) -> str:
    """Make the archive or the wheel, and return its path."""
    cell = [project.backend, *(["--archs", project.arch] if project.arch else [])]
    command = "wheel" if project.system == "Python" else "dist"
    made = json.loads(_gpuyard(source, command, *cell, *project.arguments, "--json"))
    [shipped] = made.get("wheels", [made])
    return str(shipped["path"])


def check_audit(project: Project, audit: Mapping[str, Any]) -> str:
    """Check what ships, since a project may quietly build without its GPU code. Describe it."""
    binaries = [file for file in audit["files"] if file["machine"]]
    named = [it for it in binaries if fnmatchcase(Path(it["path"]).name, project.ships)]
    if not named:
        raise AuditError(f"it ships no binary named {project.ships}")
    wanted = [project.arch] if project.arch and project.has_kernels else []
    # The audit's `archs` leaves out code that is kept as data, unfinished or unreadable.
    held = set(audit["archs"])
    for file in audit["files"]:
        held.update(
            (it["arch"] for it in file["embedded"]), file["intermediate"], file["unreadable"]
        )
    if sorted(held) != wanted:
        raise AuditError(f"it ships device code for {sorted(held)}, not {wanted}")
    if all(it["archs"] != wanted for it in named):
        raise AuditError(f"its device code is not in {project.ships}")
    return f"device code in {sum(bool(it['archs']) for it in binaries)} of {len(binaries)} binaries"


def try_project(project: Project, store: Store, scratch: Path, *, skip_unserved: bool) -> Outcome:
    print(f"\n== {project.name} {project.version}", flush=True)
    start = time.monotonic()
    verdict: Literal["passed", "failed", "skipped"] = "passed"
    try:
        [archive] = store.archives([project.row])
        source = _adopt(project, unpack(archive, scratch / project.name))
        check_config(project, source)
        audit = _gpuyard(source, "audit", _ship(project, source), "--json")
        detail = check_audit(project, json.loads(audit))
    except GpuyardError as error:
        verdict, detail = "failed", error.message
        if skip_unserved and isinstance(error, FetchError) and is_unserved(error.message):
            verdict, detail = "skipped", f"{project.row.file_name} is no longer served"
    print(f"{project.name} {verdict}: {detail}", flush=True)
    return Outcome(project, verdict, detail, time.monotonic() - start)


def _report(outcomes: Sequence[Outcome]) -> None:
    print()
    show_table(
        ["project", "system", "cell", "edited", "seconds", "result"],
        (
            [
                f"{it.project.name} {it.project.version}",
                it.project.system,
                it.project.cell,
                it.project.edit_summary or "nothing",
                f"{it.seconds:.0f}",
                f"{it.verdict}: {it.detail}",
            ]
            for it in outcomes
        ),
    )
    verdicts = [it.verdict for it in outcomes]
    print(", ".join(f"{verdicts.count(it)} {it}" for it in ("passed", "failed", "skipped")))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nox -s downstream --", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--quick", action="store_true", help="only the three quickest")
    parser.add_argument(
        "--skip-unserved", action="store_true", help="skip a project that its registry has dropped"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in DIR, and leave it there")
    return parser


def main(argv: Sequence[str], table: Path = PROJECTS) -> int:
    args, known = _parser().parse_args(argv), read_projects(table)
    for name in args.names:
        require("project", name, known)
    named = (known[name] for name in dict.fromkeys(args.names or known))
    projects = [project for project in named if project.quick or not args.quick]
    if not projects:
        raise ConfigError("none of these is among the quickest", "leave out --quick")
    if args.keep and (taken := [it.name for it in projects if (args.keep / it.name).exists()]):
        raise ConfigError(f"{args.keep} has {', '.join(taken)} already", "name another folder")
    store = Store(gpuyard_home(), reporter=TerminalReporter())
    with nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as scratch:
        outcomes = [
            try_project(it, store, Path(scratch), skip_unserved=args.skip_unserved)
            for it in projects
        ]
    _report(outcomes)
    verdicts = {it.verdict for it in outcomes}
    if verdicts == {"skipped"}:  # as with a wrong mirror, which answers that it has nothing
        raise FetchError("no project was built", "check the mirrors, or pin files that are served")
    return int("failed" in verdicts)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except GpuyardError as error:
        sys.exit(f"error: {error.message}\n  hint: {error.hint}")
