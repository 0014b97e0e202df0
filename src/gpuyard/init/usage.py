"""Infer what a CMake project needs from a toolkit: vendors, libraries and options."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from gpuyard.init.listfile import Invocation
from gpuyard.init.projects import Project
from gpuyard.model.config import Options
from gpuyard.model.libraries import CMakeNames, known_libraries, libraries_parts
from gpuyard.model.versions import parse_version
from gpuyard.vendors import HOST, NAMES

_OLDEST_POLICIES = (3, 5)  # CMake 4 refuses a project that asks for older ones
_SWITCH = r"(\w+_)?(USE|ENABLE|WITH|BUILD)_({0})|([^\W_]+_)?({0})(_ENABLED?|_SUPPORT)?"
_NOT_A_SWITCH = re.compile(r"TEST|EXAMPLE|BENCH|STATIC|DISABLE|WITHOUT|(^|_)(NO|REQUIRED?|FORCE)_")
_ON, _OFF = {"ON", "TRUE", "YES", "1"}, {"OFF", "FALSE", "NO", "0"}
SIGNS = {vendor: part.CMAKE_NAMES for vendor, part in libraries_parts().items()}
_STEMS = {name: name for name in known_libraries()} | {
    alias: name for signs in SIGNS.values() for alias, name in signs.aliases.items()
}


def gpu_vendors(project: Project) -> list[str]:
    """List the GPU vendors that a project mentions."""
    return [
        vendor
        for vendor, signs in SIGNS.items()
        if _switches(project, vendor) or any(_uses(command, signs) for command in project.commands)
    ]


def vendors(project: Project) -> list[str]:
    """List the vendors that a project can be built for."""
    used = gpu_vendors(project)
    if not used:
        return list(NAMES)
    required = list(filter(_is_required, project.commands))
    if bound := [v for v in used if any(_uses(command, SIGNS[v]) for command in required)]:
        return bound
    probes = project.named("check_language") or any(
        _uses(command, SIGNS[vendor]) and not command.conditional
        for command in project.named("find_package")
        for vendor in used
    )
    return [*used, HOST] if probes or all(_switches(project, v) for v in used) else used


def _uses(command: Invocation, signs: CMakeNames) -> bool:
    if command.name in ("project", "enable_language"):
        return signs.language in command.arguments[command.name == "project" :]
    if command.name == "find_package":
        return command.first.lower() in signs.packages
    return any(_targets(command, signs))


def _is_required(command: Invocation) -> bool:
    optional = command.name == "find_package" and "REQUIRED" not in command.arguments
    return not (command.conditional or optional)


def _targets(command: Invocation, signs: CMakeNames) -> Iterator[str]:
    pattern = rf"(?<![\w.-])(?:{'|'.join(signs.namespaces)})::(\w+)"
    for argument in command.arguments if command.name != "message" else ():
        for name in re.findall(pattern, argument):
            yield re.sub(r"_static\w*$", "", name).lower()


def libraries(project: Project, vendor: str) -> tuple[list[str], list[str]]:
    """List the vendor's libraries in use: those that `libs` can name, and the others."""
    if vendor not in SIGNS:
        return [], []
    signs = SIGNS[vendor]
    targets = {name for command in project.commands for name in _targets(command, signs)}
    targets = {name for name in targets if not re.fullmatch(signs.built_in, name)}
    headers = map(PurePosixPath, project.headers)
    stems = {
        header.stem.lower()
        for header in headers
        if header.suffix in (".h", ".hpp") and header.name not in project.file_names
    }
    linked = {
        re.sub(rf"^-l|^\$\{{{vendor}_|_library\}}$", "", argument.lower())
        for command in project.named("target_link_libraries", "link_libraries")
        for argument in command.arguments[command.name != "link_libraries" :]
    }
    names = {_library(name, vendor) for name in targets | stems | (linked & _STEMS.keys())}
    known = [name for name in names if name and not re.fullmatch(signs.built_in, name)]
    return sorted(known), sorted(name for name in targets if not _library(name, vendor))


def _library(word: str, vendor: str) -> str:
    found = (name for stem, name in _STEMS.items() if word.startswith(stem))
    return next((name for name in found if known_libraries()[name].vendor == vendor), "")


def _switches(project: Project, vendor: str) -> dict[str, bool | None]:
    """Map the options that enable a vendor to their defaults; None if the default is computed."""
    pattern = _SWITCH.format(SIGNS[vendor].switch_words)
    found: dict[str, bool | None] = {}
    for command in project.commands:
        cached = command.name == "set" and command.arguments[2:4] == ("CACHE", "BOOL")
        declares = command.name.endswith("option") or (cached and "FORCE" not in command.arguments)
        name = command.first.upper()
        if declares and re.fullmatch(pattern, name) and not _NOT_A_SWITCH.search(name):
            words = [word.upper() for word in command.arguments[1:]]
            stated = (word in _ON for word in words if word in _ON | _OFF)
            found.setdefault(command.first, next(stated, None if len(words) > 1 else False))
    # Beside a switch of its own, one such as SUPERLU_CUDA is about a dependency.
    own = re.sub(r"[\W_]", "", project.named("project")[0].first).upper()
    prefixes = (own, "USE", "ENABLE", "WITH", "BUILD", *SIGNS[vendor].switch_words.split("|"))
    return {name: on for name, on in found.items() if name.upper().startswith(prefixes)} or found


def vendor_options(project: Project, vendor: str) -> Options:
    """Turn the vendor's switch on, and the other vendors' off."""
    return {
        name: owner == vendor
        for owner in SIGNS
        for name, default in _switches(project, owner).items()
        if default != (owner == vendor)
    }


def common_options(project: Project) -> Options:
    for command in project.named("cmake_minimum_required"):
        # Of `2.8...3.20`, the second counts.
        versions = re.findall(r"(?<![0-9]\.)[0-9]{1,4}\.[0-9]{1,4}", " ".join(command.arguments))
        if versions and not command.conditional and parse_version(versions[-1]) < _OLDEST_POLICIES:
            return {"CMAKE_POLICY_VERSION_MINIMUM": ".".join(map(str, _OLDEST_POLICIES))}
    return {}


def archs_option(project: Project, vendor: str) -> str:
    """Find the cache variable that the project copies over CMake's architecture list."""
    if vendor not in SIGNS:
        return ""
    settings = project.named("set")
    cached = {command.first for command in settings if "CACHE" in command.arguments}
    standard = f"CMAKE_{SIGNS[vendor].language}_ARCHITECTURES"
    for command in settings:
        if command.first == standard:
            copied = re.fullmatch(r"\$\{(\w+)\}", "".join(command.arguments[1:2]))
            if copied and copied[1] in cached - {standard}:
                return copied[1]
    return ""


def warnings(project: Project) -> Iterator[str]:
    """Yield what may fail the first build."""
    lists = [f"CMAKE_{signs.language}_ARCHITECTURES" for signs in SIGNS.values()]
    for command in project.named("set"):
        values = " ".join(command.arguments[1:])
        yields = "CACHE" in command.arguments and "FORCE" not in command.arguments
        if command.first in lists and not (command.conditional or yields or "${" in values):
            yield f"it sets {command.first} itself, so `archs` must be among those it names"
        if command.first.endswith("_FLAGS") and "gencode" in values and not command.conditional:
            yield f"it names architectures in {command.first}, which the toolkit must support"
    if project.named("fetchcontent_declare", "cpmaddpackage", "externalproject_add"):
        yield "its CMake files may download sources, which gpuyard does not pin"
