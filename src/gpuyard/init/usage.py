"""Infer a CMake project's vendors and libraries, and what may fail its first build."""

import re
from collections.abc import Container, Iterator
from functools import cache
from itertools import pairwise
from pathlib import PurePosixPath

from gpuyard import vendors
from gpuyard.init.listfile import Invocation
from gpuyard.init.options import NAMES, selection, switches
from gpuyard.init.projects import Project
from gpuyard.model.libraries import CMakeNames, Library, known_libraries
from gpuyard.model.versions import Version, parse_version

# Programming models that no backend compiles: words in a folder's name, and find_package names.
_OTHER_MODELS = {
    "OpenCL": ({"opencl", "ocl"}, {"opencl"}),
    "SYCL": ({"sycl", "dpcpp", "oneapi"}, {"intelsycl", "inteldpcpp", "adaptivecpp", "hipsycl"}),
}
_MODEL_PACKAGES = {name for _, packages in _OTHER_MODELS.values() for name in packages}
_RECIPES = {name for names in NAMES.values() for name in names.recipes}


def gpu_vendors(project: Project) -> list[str]:
    """List the GPU vendors that a project mentions."""
    selected = selection(project)
    own = [
        vendor
        for vendor, names in NAMES.items()
        if vendor in selected
        or switches(project, vendor)
        or any(_uses(command, names) for command in project.commands)
        or (project.is_python and any(it.endswith(names.suffixes) for it in project.file_names))
    ] or [
        vendor for vendor, names in NAMES.items() if names.runtime_header in project.kernel_includes
    ]
    return [vendor for vendor in NAMES if vendor in own or translators(project, vendor)]


def cxx_driver(project: Project, vendor: str) -> str:
    """Name the vendor's C++ compiler, if the project builds its device code as C++."""
    names = NAMES[vendor]
    for command in project.commands:
        enables = command.name in ("project", "enable_language") and _uses(command, names)
        if enables or command.name.startswith(f"{names.language.lower()}_add_"):  # FindHIP's
            return ""
    links_device = any("device" in _targets(command, names) for command in project.commands)
    return names.cxx_driver if links_device or project.kernel_includes else ""


def translators(project: Project, vendor: str) -> list[str]:
    """List the libraries by which a vendor builds a project in another's portable language."""
    if any(_uses(command, NAMES[vendor]) for command in project.commands):
        return []
    conditions = [" ".join(c.arguments) for c in project.commands if c.name in ("if", "elseif")]
    return [
        name
        for name, library in known_libraries().items()
        if library.vendor == vendor and (other := NAMES.get(library.speaks))
        if any(re.search(other.portable, condition) for condition in conditions)
        and any(_uses(command, other) for command in project.commands)
        and not any(libraries(project, library.speaks))
    ]


def project_vendors(project: Project) -> list[str]:
    """List the vendors that a project can be built for."""
    if selected := selection(project):
        return list(selected)
    used = gpu_vendors(project)
    if not used:
        return list(vendors.NAMES)
    required = required_commands(project)
    bound = [v for v in used if any(_uses(command, NAMES[v]) for command in required)]
    if any(translators(project, vendor) for vendor in used):
        return used if bound else [*used, vendors.HOST]
    if bound:  # a recipe's library asks for a GPU, but of no one vendor
        return [v for v in bound if any(_uses(c, NAMES[v], but=_RECIPES) for c in required)] or used
    probes = project.named("check_language") or any(
        _uses(command, NAMES[vendor]) and not command.conditional
        for command in project.named("find_package")
        for vendor in used
    )
    return [*used, vendors.HOST] if probes or all(switches(project, v) for v in used) else used


def least_version(project: Project, vendor: str) -> Version:
    """Find the oldest toolkit that a project accepts; () if it does not say."""
    packages = "|".join(NAMES[vendor].packages[:2])  # the others have versions of their own
    asked = [" ".join(c.arguments[:2]) for c in project.named("find_package")]
    found = [re.fullmatch(rf"(?i)(?:{packages}) (\d[\d.]*)", text) for text in asked]
    for condition, then in pairwise(project.commands):
        if condition.name == "if" and (then.name, then.first) == ("message", "FATAL_ERROR"):
            too_old = rf"(?i)\W*(?:{packages})_VERSION\W* VERSION_LESS (\d[\d.]*)"
            found.append(re.fullmatch(too_old, " ".join(condition.arguments)))
    return max((parse_version(match[1])[:2] for match in found if match), default=())


def required_major(project: Project, vendor: str) -> Version:
    """Find the one major version that a project's find_package accepts; () if it takes any."""
    asked = (" ".join(c.arguments[:2]) for c in project.named("find_package"))
    found = (re.match(rf"(?i){NAMES[vendor].same_major_package} (\d+)", text) for text in asked)
    return max((parse_version(match[1]) for match in found if match), default=())


def other_model(project: Project) -> str:
    """Name the programming model that a project is written for, if no backend compiles it."""
    commands = required_commands(project)
    required = {command.first.lower() for command in commands if command.name == "find_package"}
    is_sycl = any("-fsycl" in "".join(command.arguments) for command in commands)
    for model, (words, packages) in _OTHER_MODELS.items():
        found = words & set(project.folder_words) or packages & required
        if (found or (is_sycl and model == "SYCL")) and not gpu_vendors(project):
            return model
    return ""


def _uses(command: Invocation, names: CMakeNames, *, but: Container[str] = ()) -> bool:
    if command.name in ("project", "enable_language"):
        return names.language in command.arguments[command.name == "project" :]
    if command.name == "find_package":
        return command.first.lower() in names.packages and command.first.lower() not in but
    return any(target not in but for target in _targets(command, names))


def required_commands(project: Project, *, given: Container[str] = ()) -> list[Invocation]:
    """List the commands that always run, or under the conditions `given`.

    Searches for optional packages are left out.
    """
    fatal = {c.guards for c in project.named("message") if c.first == "FATAL_ERROR"}
    return [
        command
        for command in project.commands
        if not command.conditional or (command.guards and all(it in given for it in command.guards))
        if command.name not in ("find_package", "pkg_check_modules")
        or "REQUIRED" in command.arguments
        or (f"NOT {command.first}_FOUND",) in fatal
    ]


def _targets(command: Invocation, names: CMakeNames) -> list[str]:
    pattern = rf"(?<![\w.-])(?:{'|'.join(names.namespaces)})::(\w+)(?![\w$])"
    text = "" if command.name in ("message", "if", "elseif") else " ".join(command.arguments)
    return re.findall(pattern, text) if "::" in text else []


def libraries(project: Project, vendor: str) -> tuple[list[str], list[str]]:
    """List the vendor's libraries that it mentions: those that gpuyard knows, and the others."""
    if vendor not in NAMES:
        return [], []
    linked = _linked(project, vendor)
    included = {
        header.stem.lower()
        for header in map(PurePosixPath, project.includes)
        if header.suffix in (".h", ".hpp") and header.name not in project.file_names
    }
    found = {_link_names(vendor).get(word, "") for word in linked}
    found |= {_library(word, vendor) for word in linked | included}
    sought = (c.first.lower() for c in required_commands(project) if c.name == "find_package")
    found |= _RECIPES.intersection(sought)
    wanted = {name for name in found if name and not re.fullmatch(NAMES[vendor].built_in, name)}
    unknown = (word for word in linked - _link_names(vendor).keys() if not _library(word, vendor))
    return sorted(wanted), sorted(unknown)


def _linked(project: Project, vendor: str) -> set[str]:
    """Collect imported targets, and the library names on link lines and in find commands."""
    names = NAMES[vendor]
    # A plain name may also be a target of the project's, or another vendor's OpenCL.
    own = {command.first.lower() for command in project.named("add_library")}
    known = _link_names(vendor).keys() - own - _MODEL_PACKAGES
    found = set()
    for command in project.commands:
        found |= {target.lower() for target in _targets(command, names)}
        if command.name.endswith(("link_libraries", "link_options")):
            words = command.arguments[command.name != "link_libraries" :]
        elif command.name == "find_library":
            words = command.arguments[1:3]
        elif command.name == "find_package" and command.first.lower() != vendor:
            words = command.arguments[:1]
        else:
            words = tuple(word for word in command.arguments if word.startswith("-l"))
        for word in " ".join(words).lower().split():
            bare = re.sub(rf"^-l|^\$\{{{vendor}_|_librar(y|ies)\}}$|^lib|\.(so|a)$", "", word)
            found |= {bare} if bare in known else set()
    return {word for word in found if not re.fullmatch(rf"({names.built_in})(_static)?", word)}


def _vendor_libraries(vendor: str) -> dict[str, Library]:
    known = known_libraries().items()
    return {name: each for name, each in known if each.vendor == vendor and not each.speaks}


@cache
def _link_names(vendor: str) -> dict[str, str]:
    """Map targets and library files to names for `libs` and `needs`."""
    return {name: name for name in NAMES[vendor].recipes} | {
        word.lower(): name
        for name, each in reversed(_vendor_libraries(vendor).items())
        for word in (each.file, *each.targets, name if each.header else "")
        if word
    }


@cache
def _stems(vendor: str) -> dict[str, str]:
    """Map how headers and targets begin to names for `libs`, the longest first."""
    libraries = _vendor_libraries(vendor)
    stems = {name: name for name in libraries.keys() - _MODEL_PACKAGES if libraries[name].header}
    stems |= {name: name for name in NAMES[vendor].recipes}
    stems |= NAMES[vendor].aliases
    return dict(sorted(stems.items(), key=lambda item: -len(item[0])))


def _library(word: str, vendor: str) -> str:
    return next((name for stem, name in _stems(vendor).items() if word.startswith(stem)), "")


def is_of_a_vendor(package: str) -> bool:
    """Say whether a find_package name, in lower case, belongs to some vendor's toolkit."""
    return any(
        package in names.packages or re.fullmatch(names.built_in, package) or _library(package, v)
        for v, names in NAMES.items()
    )


def warnings(project: Project) -> Iterator[str]:
    """Yield what may spoil the first build."""
    downloads = (
        "fetchcontent_makeavailable",
        "fetchcontent_populate",
        "cpmaddpackage",
        "externalproject_add",
    )
    for command in project.commands:
        if command.name in downloads or (command.name, command.first) == ("file", "DOWNLOAD"):
            yield "its CMake files may download sources: `gpuyard lock --sources` pins them"
        is_used = not command.name.startswith(("message", "check_"))
        if is_used and "-march=native" in " ".join(command.arguments):
            yield "it may compile with -march=native, whose result can crash on another machine"
