"""Write the Conan profile of a cell. It needs no custom settings, so any Conan home takes it."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuyard.errors import ConfigError
from gpuyard.model.cells import Cell
from gpuyard.model.conan import cpp_standards
from gpuyard.model.recipes import built_in_names
from gpuyard.model.workspace import Workspace, gpuyard_home
from gpuyard.store.folders import Folders
from gpuyard.toolchain.environment import compose
from gpuyard.toolchain.programs import cmake_program, ninja_program
from gpuyard.toolchain.protocol import COMPILER_VARIABLES, Toolchain

Sections = dict[str, list[str]]

_BINUTILS = ("ar", "ld", "nm", "objcopy", "ranlib", "strip")
_CONAN_ARCHS = {"aarch64": "armv8"}
_IN_PACKAGE_ID = [f"user.gpuyard:{name}$" for name in ("vendor", "backend", "identity", "archs")]


def conan_profile(workspace: Workspace, toolchain: Toolchain, toolchain_file: Path) -> str:
    sections = _cell_sections(workspace, toolchain.cell, toolchain.conan_settings)
    # What is linked against this machine's C library may not load with an older one.
    is_machines = not toolchain.host.pinned
    libc = [os.confstr("CS_GNU_LIBC_VERSION")] if is_machines else []
    linking = ["relocatable"] if toolchain.cell.relocatable else []
    build = compose(toolchain)
    identity = [toolchain.identity, *libc, *linking, *_variant(toolchain), build.identity]
    sections["conf"] += conf_lines(
        {
            "user.gpuyard:identity": identity,
            "user.gpuyard:archives": str(Folders(gpuyard_home()).archives),
            "user.gpuyard:trees": str(gpuyard_home() / "conan"),
            "tools.cmake.cmaketoolchain:generator": "Ninja",
            "tools.cmake.cmaketoolchain:user_toolchain": [str(toolchain_file)],
            "tools.cmake.cmaketoolchain:extra_variables": {
                # Binaries move between users, so they name no folder of this machine.
                "CMAKE_INSTALL_RPATH": "$ORIGIN/../lib",
                "CMAKE_INSTALL_RPATH_USE_LINK_PATH": "OFF",
            },
        }
    )
    sections["buildenv"] = list(_environment(toolchain, build.variables))
    return render_profile(sections)


def graph_profile(workspace: Workspace, cell: Cell) -> str:
    """Write just enough to resolve a cell's recipes and sources, before there is a compiler."""
    # A recent one, since recipes refuse old compilers.
    compiler = {"compiler": "gcc", "compiler.version": "14", "compiler.libcxx": "libstdc++11"}
    return render_profile(_cell_sections(workspace, cell, compiler))


def cppstd_line(standard: str) -> str:
    """Set the C++ standard of all but the built-in recipes, whose projects choose their own."""
    return f"!({'|'.join(f'{name}/*' for name in built_in_names())}):compiler.cppstd={standard}"


def conf_lines(values: Mapping[str, object]) -> list[str]:
    """Format [conf] lines. Conan evaluates a value as Python, and as text if that fails."""
    return [f"{name}={value}" for name, value in values.items()]


def render_profile(sections: Sections) -> str:
    lines = [line for name, body in sections.items() for line in (f"[{name}]", *body, "")]
    # Conan reads a profile as a Jinja template, in which a user's braces would be code.
    return re.sub(r"\{[{%#]", lambda match: "{{ '" + match[0] + "' }}", "\n".join(lines))


def _cell_sections(workspace: Workspace, cell: Cell, compiler: Mapping[str, str]) -> Sections:
    machine = cell.platform.partition("-")[2]
    settings = {
        "os": "Linux",
        "arch": _CONAN_ARCHS.get(machine, machine),
        "build_type": cell.build_type,
        **compiler,
    }
    from importlib.metadata import version  # slow to import, and only recipes need it

    lines = [f"{name}={value}" for name, value in settings.items()]
    names = [name for name in ("cmake", "ninja") if name not in workspace.recipe_folders]
    return {
        "settings": [*lines, cppstd_line(cpp_standards(workspace.config.conan)[0])],
        # Whichever version a recipe asks for, gpuyard's comes first in its PATH.
        "replace_tool_requires": [f"{name}/*: {name}/{version(name)}" for name in names],
        "platform_tool_requires": [f"{name}/{version(name)}" for name in names],
        "options": list(_options(workspace, cell)),
        "conf": conf_lines(
            {
                "user.gpuyard:vendor": cell.backend.vendor,
                "user.gpuyard:backend": cell.backend.name,
                "user.gpuyard:archs": [str(arch) for arch in cell.archs],
                "tools.info.package_id:confs": _IN_PACKAGE_ID,
            }
        ),
    }


def _variant(toolchain: Toolchain) -> Iterator[str]:
    """Name the variant for the package ID, which may be published."""
    variant = toolchain.cell.variant
    if variant.name:
        yield f"variant {variant.name}"
    if variant.options:
        yield f"settings {hashlib.sha256(ascii(variant.options).encode()).hexdigest()[:16]}"


def _options(workspace: Workspace, cell: Cell) -> Iterator[str]:
    for recipe in workspace.config.third_party:
        for name, value in workspace.recipe(recipe, cell.backend).options.items():
            if not name.isidentifier() or not str(value).isprintable():
                raise ConfigError(
                    f"third_party.{recipe}: {name!r} = {value!r} cannot be a Conan option",
                    "use letters, digits and _ in the name, and keep the value on one line",
                )
            yield f"{recipe}/*:{name}={value}"


def _environment(toolchain: Toolchain, kept: Mapping[str, str]) -> Iterator[str]:
    """List the variables that make the profile work with a plain `conan`, in any shell."""
    yield "CMAKE_TOOLCHAIN_FILE=!"  # `gpuyard env` exports it, and Conan brings its own
    yield "CMAKE_POLICY_VERSION_MINIMUM=3.5"  # for the projects whose recipes ask for CMake 3
    yield from (f"{name}=!" for name in toolchain.unset if name not in kept)
    yield from (f"{name}={value}" for name, value in toolchain.env.items())
    for language, variable in COMPILER_VARIABLES.items():  # for recipes without CMake
        if language in toolchain.compilers:
            yield f"{variable}={toolchain.compilers[language]}"
    if toolchain.cell.backend.is_cross:
        yield from (f"{name.upper()}={toolchain.host.program(name)}" for name in _BINUTILS)
    folders = [*toolchain.bin_dirs, cmake_program().parent, ninja_program().parent]
    yield from (f"PATH=+(path){folder}" for folder in reversed(folders))
