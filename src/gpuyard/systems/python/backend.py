"""Run a package's own PEP 517 back end with the cell's toolchain and caches."""

import os
import shlex
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from build import BuildBackendException, BuildException, ProjectBuilder

from gpuyard.errors import BuildError, ConfigError
from gpuyard.execution.context import CellContext
from gpuyard.execution.hidden import hidden_warning, named_variables
from gpuyard.execution.sandbox import Access
from gpuyard.files import remove, write_atomically
from gpuyard.model.packages import Package
from gpuyard.systems.cmake import commands, sources
from gpuyard.systems.cmake.sub_builds import compiler_script, sub_build_environment
from gpuyard.systems.cmake.system import CMake
from gpuyard.systems.project_text import CONFIGURING, download_variables, project_text
from gpuyard.systems.python.environment import Environment
from gpuyard.systems.records import reads_below
from gpuyard.toolchain.programs import cmake_program, ninja_program
from gpuyard.toolchain.python import Python, Torch

# The back end sets these itself, and its own must not be replaced.
_SEARCH_PATHS = ("CMAKE_PREFIX_PATH", "CMAKE_LIBRARY_PATH")


def work_folder(context: CellContext, package: Package) -> Path:
    """It is as deep as the package's own build folder, so that they share cached objects."""
    return context.folder / "wheels" / package.name


def build_wheel(
    context: CellContext, package: Package, python: Python, torch: Torch | None
) -> Path:
    """Return the wheel as the back end made it, which is not yet fit to ship."""
    # setuptools would keep an object that was compiled with other flags.
    remove(folder := work_folder(context, package))
    log = context.log(f"{package.name}-wheel")
    log.unlink(missing_ok=True)
    step = f"building the wheel of {package.name} for Python {python.version}"
    context.reporter.note(f"{context.cell.backend.label}: {step}")
    try:
        requires = ProjectBuilder(package.source).build_system_requires
        environment = Environment(context, python, requires, torch)
        env = _variables(context, package, python, environment, torch)
        named = named_variables(project_text(context, package))
        given = {**context.environment(package).variables, **env}
        if warning := hidden_warning(package.name, named, given):
            context.reporter.warn(warning)

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            whole = env | dict(extra_environ or {})
            # The hook's answer comes back through the folder that its last word names.
            access = Access([Path(cmd[-1])], Path(python.executable))
            context.run(
                step, cmd, log=log, package=package, env=whole, cwd=package.source, access=access
            )

        builder = ProjectBuilder(package.source, str(environment.python), run)
        with warnings.catch_warnings(record=True) as remarks:  # the back end's own, passed on
            environment.install(builder.get_requires_for_build("wheel"))
            wheel = Path(builder.build("wheel", folder / "gpuyard" / "built"))
        with log.open("a", encoding="utf-8") as file:
            file.writelines(f"warning: {remark.message}\n" for remark in remarks)
        context.require_listed(package, reads_below(folder), Path(python.executable))
        return wheel
    except BuildBackendException as error:
        if isinstance(error.exception, BuildError):
            raise error.exception from None
        raise BuildError(f"{package.name}: {error}", f"see [build-system], and {log}") from None
    except BuildException as error:
        raise ConfigError(f"{package.name}: {error}", "correct its pyproject.toml") from None


def _variables(
    context: CellContext,
    package: Package,
    python: Python,
    environment: Environment,
    torch: Torch | None,
) -> dict[str, str]:
    folder = work_folder(context, package)
    given = context.environment(package).variables
    variables = download_variables(context, package, CONFIGURING)
    variables |= sub_build_environment(context, package)
    path = variables.get("PATH", given["PATH"]).split(os.pathsep)
    path.insert(path.index(str(cmake_program().parent)), str(ninja_program().parent))
    variables["PATH"] = _joined(folder / "gpuyard" / "bin", environment.python.parent, *path)
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    variables |= _for_cmake(context, package, python, folder)
    variables |= _for_setuptools(context, package, python, folder, torch)
    if context.cell.backend.is_cross:
        machine = context.cell.platform.partition("-")[2]
        suffix = python.extension_suffix.replace(os.uname().machine, machine)
        variables |= {"_PYTHON_HOST_PLATFORM": context.cell.platform}
        variables |= {"SETUPTOOLS_EXT_SUFFIX": suffix}
    flags = context.toolchain.flags.by_language.get("CXX", ())
    if flags or context.cell.backend.is_cross:
        # These replace Python's own flags, which optimise, and are for this machine's processor.
        inputs = context.environment(package).inputs
        for name in ("CFLAGS", "CXXFLAGS"):
            variables[name] = " ".join([inputs.get(f"${name}", "-O2"), *flags])
    return variables


def _for_cmake(
    context: CellContext, package: Package, python: Python, folder: Path
) -> dict[str, str]:
    """scikit-build-core reads these, and so do most setup.py files that run CMake."""
    variables = commands.project_variables(context, package, Path(python.executable))
    if (package.source / CMake.PROJECT_FILE).is_file():  # `lock --sources` configures only these
        sources.provide(context.store, package.sources, folder)
        variables = sources.with_pins(variables, context, package.sources, folder)
    searched = {name: variables.pop(name) for name in _SEARCH_PATHS}
    lists = {name: ":".join(it) for name, it in searched.items() if isinstance(it, tuple)}
    initial = commands.write_initial_cache(folder / "gpuyard", variables)
    arguments = shlex.split(context.environment(package).variables.get("CMAKE_ARGS", ""))
    return {
        **{name: value.replace(";", ":") for name, value in lists.items()},
        "CMAKE_ARGS": shlex.join([f"-C{initial}", *arguments]),
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_EXECUTABLE": str(cmake_program()),
        "SKBUILD_BUILD_DIR": str(folder).replace("{", "{{").replace("}", "}}"),
        "SKBUILD_CMAKE_BUILD_TYPE": context.cell.build_type,
    }


def _for_setuptools(
    context: CellContext, package: Package, python: Python, folder: Path, torch: Torch | None
) -> dict[str, str]:
    toolchain, own = context.toolchain, folder / "gpuyard"
    given = context.environment(package).variables
    base = str(folder).replace("%", "%%")
    settings = f"[build]\nbuild_base = {base}\n[egg_info]\negg_base = {base}\n"
    if headers := context.python_headers(Path(python.executable)):
        settings += f"[build_ext]\ninclude_dirs = {str(headers).replace('%', '%%')}\n"
    write_atomically(own / "setup.cfg", settings)
    # Torch hands $CC to the device compiler, whose steps the cache has seen already.
    scripts = {
        language: _script(context, language, own / "bin", cached=not (torch and language == "C"))
        for language in toolchain.compilers
    }
    c, cxx = scripts.get("C", scripts["CXX"]), scripts["CXX"]
    includes = [f"-I{it}/include" for it in [context.prefix] if (it / "include").is_dir()]
    includes += [f"-isystem{it}/include" for it in toolchain.prefixes]
    folders = [context.prefix / "lib", *toolchain.library_dirs, *toolchain.link_dirs]
    links = [flag for it in folders for flag in (f"-L{it}", f"-Wl,-rpath-link={it}")]
    return {
        "CC": c,
        "CXX": cxx,
        "PYTORCH_NVCC": scripts.get(toolchain.language or "", cxx),
        "CPPFLAGS": f"{given.get('CPPFLAGS', '')} {shlex.join(includes)}",
        # Python's own link command names the compiler and the directories that it was built with.
        "LDSHARED": shlex.join([c, "-shared", *links]),
        "LDCXXSHARED": shlex.join([cxx, "-shared", *links]),
        "DIST_EXTRA_CONFIG": str(own / "setup.cfg"),
    }


def _script(context: CellContext, language: str, folder: Path, *, cached: bool) -> str:
    """Put a compiler on PATH: back ends split $CXX at spaces, or take it for one file's name."""
    compiler = context.toolchain.compilers[language]
    launcher = context.cache.launchers.get(language, ()) if cached else ()
    flags = context.toolchain.device_flags if language == context.toolchain.language else ()
    script = folder / f"gpuyard-{compiler.name}"
    write_atomically(script, compiler_script(compiler, launcher, flags))
    script.chmod(0o755)
    return script.name


def _joined(*paths: object) -> str:
    return os.pathsep.join(str(path) for path in paths if path)
