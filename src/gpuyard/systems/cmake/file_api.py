"""Ask CMake's file API what a project reads, builds and installs."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuyard.files import remove

_API = Path(".cmake/api/v1")
# Any other kind of install() rule may read any file.
_PLAIN_INSTALLERS = ("file", "fileSet", "directory", "target", "export", "cxxModuleBmi")
_INCLUDE_FLAG = re.compile(r"-(I|isystem|iquote|idirafter)[= ]?(.+)")


@dataclass
class CodeModel:
    # Libraries and programs, in the build directory.
    artifacts: list[Path] = field(default_factory=list)
    # Every target, with its artifacts.
    targets: dict[str, list[Path]] = field(default_factory=dict)
    include_folders: set[str] = field(default_factory=set)
    system_include_folders: set[str] = field(default_factory=set)
    # By artifact, as Ninja names it: the files that its link flags name, or make the linker try.
    link_inputs: dict[str, list[str]] = field(default_factory=dict)
    # What install() copies as it is.
    install_inputs: list[Path] = field(default_factory=list)
    installs_by_script: bool = False


def ask_for_code_model(build_folder: Path) -> None:
    remove(build_folder / _API / "reply")  # CMake would keep a file that a full disk has cut short
    queries = build_folder / _API / "query"
    queries.mkdir(parents=True, exist_ok=True)
    for kind in ("codemodel-v2", "cmakeFiles-v1"):
        (queries / kind).touch()


def read_listfiles(build_folder: Path) -> list[Path]:
    """List the files that CMake read as code or as a template, apart from its own."""
    reply = _reply(build_folder, "cmakeFiles-v1")
    source = Path(reply["paths"]["source"])
    return [source / entry["path"] for entry in reply["inputs"] if not entry.get("isCMake")]


def read_target_names(build_folder: Path) -> list[str]:
    configuration = _reply(build_folder, "codemodel-v2")["configurations"][0]
    return [target["name"] for target in configuration["targets"]]


def read_code_model(build_folder: Path) -> CodeModel:
    reply, model = _reply(build_folder, "codemodel-v2"), CodeModel()
    configuration = reply["configurations"][0]
    for reference in configuration["targets"]:
        _add_target(model, _read(build_folder, reference), build_folder)
    for reference in configuration["directories"]:
        for installer in _read(build_folder, reference)["installers"]:
            model.installs_by_script |= installer["type"] not in _PLAIN_INSTALLERS
            if installer["type"] in ("file", "fileSet", "directory"):
                model.install_inputs += _copied_files(installer, Path(reply["paths"]["source"]))
    return model


def _reply(build_folder: Path, kind: str) -> Any:
    index = max((build_folder / _API / "reply").glob("index-*.json"))
    return _read(build_folder, _read(build_folder, {"jsonFile": index.name})["reply"][kind])


def _read(build_folder: Path, reference: dict[str, Any]) -> Any:
    path = build_folder / _API / "reply" / reference["jsonFile"]
    return json.loads(os.fsdecode(path.read_bytes()))


def _add_target(model: CodeModel, target: dict[str, Any], build_folder: Path) -> None:
    for group in target.get("compileGroups", []):
        for entry in group.get("includes", []):
            folders = (
                model.system_include_folders if entry.get("isSystem") else model.include_folders
            )
            folders.add(entry["path"])
        for flag in map(_INCLUDE_FLAG.fullmatch, _flags(group.get("compileCommandFragments", []))):
            if flag:
                folders = model.include_folders if flag[1] == "I" else model.system_include_folders
                folders.add(str(build_folder / flag[2]))
    files = (build_folder / artifact["path"] for artifact in target.get("artifacts", []))
    model.targets[target["name"]] = list(files)
    if target["type"] != "OBJECT_LIBRARY":
        link = _flags(target.get("link", {}).get("commandFragments", []))
        for path in model.targets[target["name"]]:
            model.artifacts.append(path)
            # The linker writes the file with the version in its name.
            name = os.path.relpath(path.parent / path.resolve().name, build_folder)
            model.link_inputs[name] = list(_link_inputs(link, build_folder))


def _flags(fragments: list[dict[str, str]]) -> list[str]:
    """Split a command's fragments, and join the flags that name a path with that path."""
    text = " ".join(each["fragment"] for each in fragments)
    try:
        return shlex.split(re.sub(r"(?<!\S)(-[ILlT]|-isystem|-iquote|-idirafter) +", r"\1", text))
    except ValueError:  # the shell will say what is wrong
        return []


def _link_inputs(flags: list[str], build_folder: Path) -> Iterator[str]:
    names = [flag[2:] for flag in flags if flag.startswith("-l")]
    files = [n[1:] if n[:1] == ":" else f"lib{n}.{kind}" for n in names for kind in ("a", "so")]
    for flag in flags:
        if flag.startswith("-L"):
            yield from (str(build_folder / flag[2:] / file) for file in files)
        elif flag.startswith("-"):  # such as -Wl,--version-script=FILE
            yield from filter(os.path.isfile, re.findall(r"[,=T](/[^,]+)", flag))


def _copied_files(installer: dict[str, Any], source: Path) -> Iterator[Path]:
    for entry in installer["paths"]:
        path = source / (entry if isinstance(entry, str) else entry["from"])
        yield path
        yield from path.rglob("*")
