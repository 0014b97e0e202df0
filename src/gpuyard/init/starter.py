"""Write the files that `gpuyard init` adds to a repository."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from gpuyard.ci.config import requirement, source_warning
from gpuyard.errors import ConfigError
from gpuyard.files import write_atomically
from gpuyard.init.projects import find_projects
from gpuyard.init.proposal import propose, propose_extension
from gpuyard.model.config import FILE_NAME, Config
from gpuyard.model.packages import package_path
from gpuyard.model.tomlfile import read_toml
from gpuyard.toolchain.templating import render
from gpuyard.toolchain.torch import uses_torch

_TEMPLATES = Path(__file__).with_name("templates")
# Each file, and the module whose import shows that it has gpuyard already.
_SCRIPTS = {"noxfile.py": "gpuyard.sessions", "tasks.py": "gpuyard.tasks"}
_IGNORED = ("/build/", "/dist/", "/.nox/", "__pycache__/")


@dataclass(frozen=True)
class InitResult:
    config: Config
    written: list[str]
    additions: dict[str, str]  # for each file that exists, the lines that it lacks
    warnings: list[str]


def start_repository(root: Path) -> InitResult:
    projects, displaced = find_projects(root)
    if not projects and not uses_torch(root):
        raise ConfigError(
            f"no CMakeLists.txt in or below {root} calls project()",
            "run `gpuyard init` at the top of a repository of CMake projects",
        )
    for project in projects:
        if not project.folder.relative_to(root).as_posix().isprintable():
            raise ConfigError(f"{project.folder!r} cannot be named in {FILE_NAME}", "rename it")
    config, warnings = propose(root, projects) if projects else (propose_extension(root), [])
    if displaced:
        listed = ", ".join(repr(str(folder.relative_to(root))) for folder in displaced[:5])
        warnings.append(
            f"left out projects that the root one does not add: {listed}"
            f"{', ...' * (len(displaced) > 5)}. To build one, give it a [package.NAME] table"
        )
    pin = json.dumps(requirement())
    texts = {FILE_NAME: _config_text(config)}
    texts |= {name: render(_TEMPLATES / f"{name}.j2", pin=pin, fresh=True) for name in _SCRIPTS}
    written = [name for name in texts if not os.path.lexists(root / name)]
    additions = {
        name: render(_TEMPLATES / f"{name}.j2", pin=pin, fresh=False)
        for name, module in _SCRIPTS.items()
        if name not in written and module.encode() not in (root / name).read_bytes()
    }
    if FILE_NAME not in written and (
        lines := _config_text(_missing_tables(config, root), fresh=False)
    ):
        additions[FILE_NAME] = lines
    for name in written:
        write_atomically(root / name, texts[name])
    written += _ignore_outputs(root / ".gitignore")
    warnings += filter(None, [source_warning(*(root / name for name in _SCRIPTS))])
    return InitResult(config, written, additions, warnings)


def _ignore_outputs(path: Path) -> list[str]:
    """Append what builds leave behind to .gitignore, and return its name if it changed."""
    present = path.read_bytes() if path.exists() else b""
    lines = present.decode("utf-8-sig", "replace").splitlines()
    patterns = [line.strip().removeprefix("**").strip("/") for line in lines]
    missing = [
        line
        for line in _IGNORED
        if not any(fnmatchcase(line.strip("/"), pattern) for pattern in patterns)
    ]
    if not missing:
        return []
    newline = "\r\n" if b"\r\n" in present else "\n"
    with path.open("a", encoding="utf-8", newline=newline) as stream:
        stream.write("\n" * (present[-1:] not in b"\n") + "\n".join(missing) + "\n")
    return [path.name]


def _missing_tables(proposed: Config, root: Path) -> Config:
    """Keep the packages that the existing config lacks, and the backends of new vendors."""
    present = read_toml(root / FILE_NAME, Config)
    folders = {(root / package_path(*item)).resolve() for item in present.package.items()}
    vendors = {name.lower().partition("-")[0] for name in present.backend}
    packages = {
        name: table
        for name, table in proposed.package.items()
        if name not in present.package and (root / table.path).resolve() not in folders
    }
    backends = proposed.backend.items()
    return Config(
        backend={name: table for name, table in backends if name.partition("-")[0] not in vendors},
        package=packages,
    )


def _config_text(config: Config, *, fresh: bool = True) -> str:
    """Format TOML with dotted keys and one-line lists, which no serializer writes."""
    tables = {
        f"{kind}.{_key(name)}": list(_entries(table))
        for kind, named in msgspec.to_builtins(config).items()
        for name, table in named.items()
    }
    return render(_TEMPLATES / "gpuyard.toml.j2", tables=tables, fresh=fresh)


def _entries(table: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for name, value in sorted(table.items(), key=lambda item: item[0] not in ("path", "vendors")):
        if isinstance(value, dict):
            yield from _entries(value, f"{above}{_key(name)}.")
        else:
            yield above + _key(name), json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
