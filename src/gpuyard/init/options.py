"""Find the CMake options through which a project takes its vendor and toolkit."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gpuyard import vendors
from gpuyard.init.listfile import Invocation
from gpuyard.init.projects import Project
from gpuyard.model.config import Config, Options, PackageTable
from gpuyard.model.libraries import libraries_parts
from gpuyard.model.tomlfile import read_toml
from gpuyard.model.versions import parse_version

NAMES = {vendor: part.CMAKE_NAMES for vendor, part in libraries_parts().items()}
TRUE, FALSE = {"ON", "TRUE", "YES", "Y", "1"}, {"OFF", "FALSE", "NO", "N", "0", ""}

_HOST_WORDS = "CPU|OMP|OPENMP|SERIAL|HOST|NONE|OFF"
_OLDEST_POLICIES = (3, 5)  # CMake 4 refuses a project that asks for older ones
_VERB_SWITCH = r"(\w+_)?(USE|ENABLE|WITH|BUILD)_({0})"
_SWITCH = _VERB_SWITCH + r"|([^\W_]+_)?({0})(_ENABLED?|_SUPPORT)?"
_NOT_A_SWITCH = re.compile(r"TEST|EXAMPLE|BENCH|STATIC|DISABLE|WITHOUT|(^|_)(NO|REQUIRED?|FORCE)_")


@cache
def examples() -> dict[str, PackageTable]:
    """Map well-known projects, in lower case, to options that their files do not spell out."""
    files = Path(__file__).with_name("examples").glob("*.toml")
    return {name: table for f in files for name, table in read_toml(f, Config).package.items()}


def switches(project: Project, vendor: str) -> dict[str, bool | None]:
    """Map the options that enable a vendor to their defaults; None if the default is computed."""
    words, project_name = NAMES[vendor].switch_words, project.name
    switch = re.compile(_SWITCH.format(words), re.IGNORECASE)
    found: dict[str, bool | None] = {}
    for command in filter(_declares_bool, project.commands):
        name = command.first.replace("${PROJECT_NAME}", project_name)
        if switch.fullmatch(name) and not _NOT_A_SWITCH.search(name.upper()):
            rest = [word.upper() for word in command.arguments[1:] if word]
            stated = (word in TRUE for word in rest if word in TRUE | FALSE)
            computed = any("${" in word for word in rest)
            found.setdefault(name, next(stated, None if computed else False))
    if not found:  # some projects only test theirs, as in if(USE_ROCM)
        assigned = {c.first for c in project.named("set") if FALSE.isdisjoint(c.arguments[1:2])}
        tested = (c.first for c in project.named("if", "elseif") if len(c.arguments) == 1)
        undeclared = (name for name in tested if re.fullmatch(_VERB_SWITCH.format(words), name))
        found = {n: False for n in undeclared if n not in assigned and not _NOT_A_SWITCH.search(n)}
    # Beside a switch of its own, one that is named for another project is about a dependency.
    own = re.sub(r"[\W_]", "", project_name).upper()
    prefixes = (own, "USE", "ENABLE", "WITH", "BUILD", *words.split("|"))
    return {name: on for name, on in found.items() if name.upper().startswith(prefixes)} or found


def on_by_default(project: Project) -> set[str]:
    """List the top file's options that stay on in every cell."""
    of_vendors = {name for vendor in NAMES for name in switches(project, vendor)}
    declared = (it for it in project.named("option") if not it.conditional)
    return {it.first for it in declared if "".join(it.arguments[2:]).upper() in TRUE} - of_vendors


def _declares_bool(command: Invocation) -> bool:
    if command.name == "set":
        return command.arguments[2:4] == ("CACHE", "BOOL") and "FORCE" not in command.arguments
    return command.name.endswith("option")


def _inputs(project: Project) -> dict[str, None]:
    """List the variables that the project leaves to its user, in order."""
    names = []
    for command in project.commands:
        words = command.arguments
        if command.name == "set" and "CACHE" in words and not {"FORCE", "INTERNAL"} & set(words):
            names.append(command.first)
        elif command.name == "if" and command.first in ("NOT", "DEFINED") and len(words) <= 3:
            names.append(words[-1])
    return {name: None for name in names if name.isidentifier() and not name.startswith("CMAKE_")}


def selection(project: Project) -> dict[str, Options]:
    """Map vendors to their value of a variable such as BACKEND, in a project with no switches."""
    if example := examples().get(project.name.lower()):
        return {v: example.backend.get(v, PackageTable()).options for v in example.vendors or ()}
    if any(switches(project, vendor) for vendor in NAMES):
        return {}
    words = {vendor: names.switch_words for vendor, names in NAMES.items()}
    for name in _inputs(project):
        choices = list(_choices(project, name))
        chosen: dict[str, Options] = {}
        for vendor, pattern in (words | {vendors.HOST: _HOST_WORDS}).items():
            for choice in choices:
                if re.fullmatch(rf"({name}_)?({pattern})", choice, re.IGNORECASE):
                    chosen.setdefault(vendor, {name: choice})
        if chosen.keys() - {vendors.HOST}:
            return chosen
    return {}


def _choices(project: Project, name: str) -> Iterator[str]:
    for command in project.named("set_property", "if", "elseif"):
        match command.name, command.arguments:
            case "set_property", ["CACHE", variable, "PROPERTY", "STRINGS", *listed]:
                yield from ";".join(listed).split(";") if variable == name else ()
            case "if" | "elseif", [variable, "STREQUAL", choice]:
                yield from [choice] if variable in (name, f"${{{name}}}") else ()


def vendor_options(project: Project, vendor: str) -> Options:
    """Turn the vendor's switch on, and the other vendors' off."""
    if selected := selection(project):
        return selected.get(vendor, {})
    return {
        name: owner == vendor
        for owner in NAMES
        for name, default in switches(project, owner).items()
        if default != (owner == vendor)
    }


def make_switches(project: Project, vendor: str) -> Options:
    """Turn on a Makefile's GPU=0 or USE_CUDA ?= 0, and turn the other vendors' off."""
    defaults = {it.first: it.arguments[1] for it in reversed(project.named("set"))}
    words = {names.switch_words: owner == vendor for owner, names in NAMES.items()} | {"GPU": True}
    return {
        name: is_on
        for name, default in reversed(defaults.items())
        for word, is_on in words.items()
        if re.fullmatch(rf"(?i)((USE|ENABLE|WITH)_)?({word})", name) and (default in TRUE) != is_on
    }


def common_options(project: Project) -> Options:
    """Let CMake 4 configure a project that asks for policies that it has dropped."""
    for command in project.commands:
        if command.name == "cmake_minimum_required" and not command.conditional:
            # Of `2.8...3.20`, the second counts.
            found = re.findall(r"(?<![0-9]\.)[0-9]{1,4}\.[0-9]{1,4}", " ".join(command.arguments))
            if found and parse_version(found[-1]) < _OLDEST_POLICIES:
                return {"CMAKE_POLICY_VERSION_MINIMUM": ".".join(map(str, _OLDEST_POLICIES))}
    return {}


def root_option(project: Project, vendor: str) -> str:
    """Find the variable whose default is the directory where the toolkit is usually installed."""
    usual, inputs = NAMES[vendor].usual_root, _inputs(project)
    found = [
        command.first
        for command in project.named("set")
        if usual
        and command.first in inputs
        and re.fullmatch(usual, "".join(command.arguments[1:2]))
    ]
    # ROCM_PATH is the toolkit's, where RCCL_ROOT is only one library's.
    return max(
        found, key=lambda name: bool(re.search(NAMES[vendor].switch_words, name)), default=""
    )
