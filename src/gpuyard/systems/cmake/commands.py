"""Compute every CMake command line, and the cache variables that a package is configured with."""

from collections.abc import Mapping
from pathlib import Path

from gpuyard.execution.context import CellContext
from gpuyard.model.packages import HOOKS, Package
from gpuyard.model.pyproject import SCIKIT_BUILD, build_backend, project_name, project_version
from gpuyard.process import Argv
from gpuyard.systems.cmake.sub_builds import TOOLCHAIN_FILE, package_toolchain
from gpuyard.toolchain.programs import cmake_program, ninja_program
from gpuyard.toolchain.python import active_python, describe
from gpuyard.toolchain.templating import render
from gpuyard.toolchain.torch import cmake_uses_torch, fitting_torch

Value = str | bool | int | Path | tuple[str, ...]

TEMPLATES = Path(__file__).with_name("templates")
VENDORED_FIRST = TEMPLATES / "vendored-first.cmake"
INITIAL_CACHE = "gpuyard-initial-cache.cmake"
_PYTHON_MODULES = ("Python", "Python3", "PYTHON")


def cache_variables(context: CellContext, package: Package) -> dict[str, Value]:
    python = context.python or active_python()
    variables = project_variables(context, package, python)
    if build_backend(package.source) == SCIKIT_BUILD:  # the project counts on these
        searched = variables["CMAKE_PREFIX_PATH"]
        assert isinstance(searched, tuple)
        variables["CMAKE_PREFIX_PATH"] = (*searched, *describe(python).site_packages)
        own = {"NAME": project_name(package.source), "VERSION": project_version(package.source)}
        variables = {f"SKBUILD_PROJECT_{key}": value for key, value in own.items()} | variables
    return {
        "CMAKE_EXPORT_COMPILE_COMMANDS": True,
        # Left to search, CMake may take any Python on PATH.
        **{f"{name}_EXECUTABLE": python for name in _PYTHON_MODULES},
        **variables,
        "CMAKE_BUILD_TYPE": context.cell.build_type,
        "CMAKE_INSTALL_PREFIX": context.prefix,
    }


def project_variables(context: CellContext, package: Package, python: Path) -> dict[str, Value]:
    """Return those that also hold when a wheel's back end runs CMake."""
    options = package.options_for(context.cell, context.toolchain.root)
    lib64 = context.prefix / "lib64"  # on Debian, CMake does not look there by itself
    variables: dict[str, Value] = {
        **context.cache.cmake_variables,
        **_python_variables(context, package, python),
        **options,
        "CMAKE_PREFIX_PATH": _list(
            context.prefix, options.get("CMAKE_PREFIX_PATH"), lib64 / "cmake"
        ),
        "CMAKE_LIBRARY_PATH": _list(options.get("CMAKE_LIBRARY_PATH"), lib64),
        **toolchain_variables(context),
        TOOLCHAIN_FILE: package_toolchain(context, package),
    }
    if package.vendored:
        variables[HOOKS] = _list(options.get(HOOKS), VENDORED_FIRST)
        variables["GPUYARD_VENDORED"] = tuple(map(str, package.vendored))
    return variables


def _python_variables(context: CellContext, package: Package, python: Path) -> dict[str, Value]:
    variables: dict[str, Value] = {}
    if headers := context.python_headers(python):
        variables |= {f"{name}_INCLUDE_DIR": headers for name in _PYTHON_MODULES}
    if cmake_uses_torch(package.source):
        torch = fitting_torch(package, context.cell.backend, describe(python))
        variables["Torch_DIR"] = Path(torch.folder, "share", "cmake", "Torch")
    return variables


def toolchain_variables(context: CellContext) -> dict[str, Value]:
    toolchain_file = context.files.toolchain_file
    return {"CMAKE_TOOLCHAIN_FILE": toolchain_file, "CMAKE_MAKE_PROGRAM": ninja_program()}


def configure(
    source: Path,
    build: Path,
    variables: Mapping[str, Value],
    typed: Mapping[str, tuple[str, str]] | None = None,
) -> Argv:
    initial = write_initial_cache(build, variables, typed)
    return [cmake_program(), "-S", source, "-B", build, "-G", "Ninja", "-C", initial]


def write_initial_cache(
    build: Path, variables: Mapping[str, Value], typed: Mapping[str, tuple[str, str]] | None = None
) -> Path:
    """Write the values to a file for `cmake -C`, where they stay text."""
    entries: dict[str, tuple[str, Value]] = dict(typed or {})
    for name, value in variables.items():
        entries[name] = ("BOOL" if isinstance(value, bool) else "STRING", value)
    initial = build / INITIAL_CACHE
    build.mkdir(parents=True, exist_ok=True)
    template = TEMPLATES / "initial-cache.cmake.j2"
    initial.write_text(render(template, entries=entries), "utf-8")
    return initial


def tracing(file: Path) -> list[str]:
    return ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={file}"]


def install(build: Path, prefix: Path) -> Argv:
    return [cmake_program(), "--install", build, "--prefix", prefix]


def _list(*items: object) -> tuple[str, ...]:
    return tuple(str(item) for item in items if item)
