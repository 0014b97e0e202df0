"""Find the CMake options through which a project takes its vendor, architectures and toolkit."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpuyard import vendors
from gpuyard.audit.verdict import compat_part
from gpuyard.errors import ConfigError
from gpuyard.init.listfile import Invocation
from gpuyard.init.projects import Project
from gpuyard.init.trace import FALSE, TRUE, Trace
from gpuyard.model.archs import archs_part
from gpuyard.model.config import Options
from gpuyard.model.libraries import libraries_parts
from gpuyard.model.versions import Version, parse_version

NAMES = {vendor: part.CMAKE_NAMES for vendor, part in libraries_parts().items()}
HOST_WORDS = "CPU|OMP|OPENMP|SERIAL|HOST|NONE|OFF"

_OLDEST_POLICIES = (3, 5)  # CMake 4 refuses a project that asks for older ones
_VERB_SWITCH = r"(\w+_)?(USE|ENABLE|WITH|BUILD)_({0})"
_SWITCH = _VERB_SWITCH + r"|([^\W_]+_)?({0})(_ENABLED?|_SUPPORT)?"
_NOT_A_SWITCH = re.compile(r"TEST|EXAMPLE|BENCH|STATIC|DISABLE|WITHOUT|(^|_)(NO|REQUIRED?|FORCE)_")


def switches(project: Project, vendor: str) -> dict[str, bool | None]:
    """Map the options that enable a vendor to their defaults; None if the default is computed."""
    words = NAMES[vendor].switch_words
    found: dict[str, bool | None] = {}
    for commands in (project.traced, project.commands):
        for command in filter(_declares_bool, commands):
            name = command.first.upper()
            if re.fullmatch(_SWITCH.format(words), name) and not _NOT_A_SWITCH.search(name):
                rest = [word.upper() for word in command.arguments[1:] if word]
                stated = (word in TRUE for word in rest if word in TRUE | FALSE)
                computed = any("${" in word for word in rest)
                found.setdefault(command.first, next(stated, None if computed else False))
        if found:
            break
    if not found:  # some projects only test theirs, as in if(USE_ROCM)
        assigned = {c.first for c in project.named("set") if FALSE.isdisjoint(c.arguments[1:2])}
        tested = (c.first for c in project.named("if", "elseif") if len(c.arguments) == 1)
        undeclared = (name for name in tested if re.fullmatch(_VERB_SWITCH.format(words), name))
        found = {n: False for n in undeclared if n not in assigned and not _NOT_A_SWITCH.search(n)}
    # Beside a switch of its own, one that is named for another project is about a dependency.
    own = re.sub(r"[\W_]", "", project.name).upper()
    prefixes = (own, "USE", "ENABLE", "WITH", "BUILD", *words.split("|"))
    return {name: on for name, on in found.items() if name.upper().startswith(prefixes)} or found


def _declares_bool(command: Invocation) -> bool:
    if command.name == "set":
        return command.arguments[2:4] == ("CACHE", "BOOL") and "FORCE" not in command.arguments
    return command.name.endswith("option")


def _inputs(project: Project) -> dict[str, None]:
    """List the variables that the project leaves to its user, in order."""
    names = []
    for command in project.traced:
        words = command.arguments
        if command.name == "set" and "CACHE" in words and not {"FORCE", "INTERNAL"} & set(words):
            names.append(command.first)
        elif command.name == "if" and command.first in ("NOT", "DEFINED") and len(words) <= 3:
            names.append(words[-1])
    return {name: None for name in names if name.isidentifier() and not name.startswith("CMAKE_")}


def selection(project: Project) -> dict[str, Options]:
    """Map vendors to their value of a variable such as BACKEND, in a project with no switches."""
    if any(switches(project, vendor) for vendor in NAMES):
        return {}
    words = {vendor: names.switch_words for vendor, names in NAMES.items()}
    for name in _inputs(project):
        choices = list(_choices(project, name))
        chosen: dict[str, Options] = {}
        for vendor, pattern in (words | {vendors.HOST: HOST_WORDS}).items():
            for choice in choices:
                if re.fullmatch(rf"({name}_)?({pattern})", choice, re.IGNORECASE):
                    chosen.setdefault(vendor, {name: choice})
        if chosen.keys() - {vendors.HOST}:
            return chosen
    return {}


def _choices(project: Project, name: str) -> Iterator[str]:
    for command in [*project.traced, *project.commands]:
        match command.name, command.arguments:
            case "set_property", ["CACHE", variable, "PROPERTY", "STRINGS", *listed]:
                yield from ";".join(listed).split(";") if variable == name else ()
            case "if" | "elseif", [variable, "STREQUAL", choice]:
                yield from [choice] if variable in (name, f"${{{name}}}") else ()
            case function, [choice, *_] if function.endswith(f"_{name.lower()}"):
                yield choice  # as register_model() lists those of MODEL


def vendor_options(project: Project, vendor: str) -> Options:
    """Turn the vendor's switch on, and the other vendors' off."""
    return selection(project).get(vendor) or {
        name: owner == vendor
        for owner in NAMES
        for name, default in switches(project, owner).items()
        if default != (owner == vendor)
    }


def common_options(project: Project) -> Options:
    for command in project.defaults.run:
        if command.name == "cmake_minimum_required" and not command.conditional:
            # Of `2.8...3.20`, the second counts.
            found = re.findall(r"(?<![0-9]\.)[0-9]{1,4}\.[0-9]{1,4}", " ".join(command.arguments))
            if found and parse_version(found[-1]) < _OLDEST_POLICIES:
                return {"CMAKE_POLICY_VERSION_MINIMUM": ".".join(map(str, _OLDEST_POLICIES))}
    return {}


def archs_option(project: Project, vendor: str) -> str:
    """Find the variable that the project copies over CMake's architecture list."""
    standard = f"CMAKE_{NAMES[vendor].language}_ARCHITECTURES"
    for command in project.named("set"):
        copied = re.fullmatch(r"\$\{(\w+)\}", "".join(command.arguments[1:2]))
        if command.first == standard and copied and copied[1] in _inputs(project):
            return copied[1]
    return ""


def root_option(project: Project, vendor: str) -> str:
    """Find the variable whose default is the directory where the toolkit is usually installed."""
    usual, inputs = NAMES[vendor].usual_root, _inputs(project)
    for command in project.named("set") if usual else ():
        if command.first in inputs and re.fullmatch(usual, "".join(command.arguments[1:2])):
            return command.first
    return ""


def arch_options(
    project: Project, trace: Trace, vendor: str, version: Version
) -> dict[str, Options]:
    """Map each well-known GPU to the option that selects it, if the project takes one GPU."""
    archs = []
    for name in compat_part(vendor).GPUS:
        with suppress(ConfigError):  # this toolkit does not compile for it
            archs.append(str(archs_part(vendor).expand(name, version)[0]))
    return _arch_switches(trace, vendor, archs) or _arch_variable(project, trace, vendor, archs)


def _arch_switches(trace: Trace, vendor: str, archs: Sequence[str]) -> dict[str, Options]:
    """Find one switch for each GPU, such as X_ARCH_AMPERE80. Its help tells it from X_ARCH_V80."""
    about_gpus = re.compile(f"GPU|{NAMES[vendor].switch_words}")
    declared = filter(_declares_bool, trace.run + trace.skipped)
    names = [c.first for c in declared if about_gpus.search(" ".join(c.arguments).upper())]
    found: dict[str, Options] = {}
    for arch in archs:
        number = re.sub(r"^\D+", "", arch)
        fitting = [n for n in names if re.fullmatch(rf"(\w+_)?ARCH_\D*{number}", n, re.IGNORECASE)]
        if exact := [name for name in fitting if arch in name.lower()] or fitting:
            found[arch] = {exact[0]: True}
    return found


def _arch_variable(
    project: Project, trace: Trace, vendor: str, archs: Sequence[str]
) -> dict[str, Options]:
    """Find a variable that goes into a compiler flag, as in -arch=${X} or -arch=sm_${X}."""
    if not (flag := NAMES[vendor].arch_flag):
        return {}
    commands = [
        c for file, listed in project.listfiles.items() if file in trace.files for c in listed
    ]
    computed = {
        word
        for command in commands
        if command.name in ("set", "foreach", "function", "macro", "string", "list")
        for word in (command.arguments[:1] if command.name == "set" else command.arguments)
    } - _inputs(project).keys()
    for command in commands:
        text = " ".join(command.arguments)
        for prefix, name in re.findall(rf"(?:{flag})(\w*)\$\{{(\w+)\}}", text):
            if name not in computed and not name.startswith(("CMAKE_", "ARG")):
                return {a: {name: re.sub(r"^\D+", "", a) if prefix else a} for a in archs}
    return {}
