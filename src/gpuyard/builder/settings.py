"""The CMake cache variables with which a package is configured."""

import os
from collections.abc import Mapping
from pathlib import Path

from gpuyard.model.archs import cmake_variables
from gpuyard.model.cells import Cell
from gpuyard.model.config import Options
from gpuyard.model.packages import Package

Value = str | bool | int | Path | tuple[str, ...]

# CMake reads these when it first configures a folder.
_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CUDAFLAGS", "HIPFLAGS", "LDFLAGS")
HOOKS = "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"
VENDORED_FIRST = Path(__file__).with_name("templates") / "vendored-first.cmake"


def flag_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _FLAG_VARIABLES if name in os.environ}


def package_options(package: Package, cell: Cell) -> Options:
    """Projects test for a list of architectures before project() has read the toolchain file."""
    variables = cmake_variables(cell.archs)
    if cell.archs and package.archs_option:
        variables[package.archs_option] = ";".join(arch.cmake for arch in cell.archs)
    return {**variables, **package.options}


def cache_variables(
    package: Package,
    cell: Cell,
    prefix: Path,
    toolchain_file: Path,
    launchers: Mapping[str, tuple[str, ...]],
) -> dict[str, Value]:
    also_searched = str(package.options.get("CMAKE_PREFIX_PATH", ""))
    variables: dict[str, Value] = {
        "CMAKE_EXPORT_COMPILE_COMMANDS": True,
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": argv for language, argv in launchers.items()},
        **package_options(package, cell),
        "CMAKE_TOOLCHAIN_FILE": toolchain_file,
        "CMAKE_BUILD_TYPE": cell.build_type,
        "CMAKE_INSTALL_PREFIX": prefix,
        "CMAKE_PREFIX_PATH": tuple(filter(None, [str(prefix), also_searched])),
    }
    if package.vendored:
        own = str(package.options.get(HOOKS, ""))
        variables[HOOKS] = tuple(filter(None, [own, str(VENDORED_FIRST)]))
        variables["GPUYARD_VENDORED"] = tuple(map(str, package.vendored))
    return variables
