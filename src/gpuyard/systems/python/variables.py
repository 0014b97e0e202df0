"""Tell a back end of the cell, through the variables, settings and files that it reads."""

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuyard.execution.context import CellContext
from gpuyard.files import write_atomically
from gpuyard.model.archs import archs_part
from gpuyard.model.packages import Package, with_dependencies
from gpuyard.model.pyproject import MESON_PYTHON, SCIKIT_BUILD
from gpuyard.systems.cmake import commands, sources
from gpuyard.systems.cmake.sub_builds import sub_build_environment, wrap_compiler
from gpuyard.systems.cmake.system import CMake
from gpuyard.systems.meson.system import BUILD_TYPES
from gpuyard.systems.project_text import CONFIGURING, download_variables
from gpuyard.systems.python import hooks
from gpuyard.systems.python.compiler import Settings
from gpuyard.systems.python.replay import COMPILER
from gpuyard.toolchain import search_paths
from gpuyard.toolchain.programs import cmake_program, ninja_program
from gpuyard.toolchain.python import SITE, Python
from gpuyard.toolchain.torch import device_capability

# In a back end's build folder.
OWN, RECORDS, UNPACKED = "gpuyard", "gpuyard/commands", "gpuyard/site"
# The back end sets these itself, and its own must not be replaced.
_SEARCH_PATHS = ("CMAKE_PREFIX_PATH", "CMAKE_LIBRARY_PATH")


@dataclass
class BackEndSetup:
    context: CellContext
    package: Package
    python: Python
    folder: Path
    back_end: str

    def write_files(self) -> None:
        (self.folder / RECORDS).mkdir(parents=True, exist_ok=True)
        if CMake.can_build(self.package.source):
            sources.provide(self.context.store, self.package.sources, self.folder)
        cache = {name: it for name, it in self.cmake_variables.items() if name not in _SEARCH_PATHS}
        commands.write_initial_cache(self._own, cache)
        self._write_setup_cfg()
        write_atomically(self._own / "compilers.json", json.dumps(self._compiler_settings()))
        for language, name in self._scripts.items():
            write_atomically(script := self._own / "bin" / name, self._script(language))
            script.chmod(0o755)

    def config_settings(self) -> dict[str, str | Sequence[str]]:
        settings = dict(self.package.config_settings)
        if self.back_end == SCIKIT_BUILD:
            build = {"cmake.build-type": self.context.cell.build_type}
            build |= {} if self.context.cell.relocatable else {"install.strip": "false"}
            return {**build, **settings}
        if self.back_end == MESON_PYTHON:
            own = settings.get("setup-args", ())
            kind = f"-Dbuildtype={BUILD_TYPES[self.context.cell.build_type]}"
            arguments = [kind, *([own] if isinstance(own, str) else own)]
            return {**settings, "setup-args": arguments, "build-dir": str(self.folder)}
        return settings

    def variables(self, environment_python: Path) -> dict[str, str]:
        """Return those that are added to the package's environment."""
        folders = [self._own / "bin", environment_python.parent, self._variables["PATH"]]
        return self._variables | {"PATH": _joined(*folders)}

    @property
    def _own(self) -> Path:
        return self.folder / OWN

    @cached_property
    def _given(self) -> dict[str, str]:
        return dict(self.context.environment(self.package).variables)

    @cached_property
    def _variables(self) -> dict[str, str]:
        context, package = self.context, self.package
        variables = download_variables(context, package, CONFIGURING)
        variables |= sub_build_environment(context, package)
        path = variables.get("PATH", self._given["PATH"]).split(os.pathsep)
        path.insert(path.index(str(cmake_program().parent)), str(ninja_program().parent))
        variables["PATH"] = _joined(self._toolkit and self._toolkit / "bin", *path)
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if package.needs:
            variables["PYTHONPATH"] = _joined(context.prefix / SITE, self._given.get("PYTHONPATH"))
        variables[hooks.GPU] = json.dumps(device_capability(context.cell))
        if context.cell.archs:
            variables["FORCE_CUDA"] = self._given.get("FORCE_CUDA", "1")  # also ROCm's projects'
        if context.cell.backend.is_cross:
            machine = context.cell.platform.partition("-")[2]
            suffix = self.python.extension_suffix.replace(os.uname().machine, machine)
            variables["_PYTHON_HOST_PLATFORM"] = context.cell.platform
            variables["SETUPTOOLS_EXT_SUFFIX"] = suffix
        return variables | self._for_cmake() | self._compilers() | self._flags()

    @cached_property
    def cmake_variables(self) -> dict[str, commands.Value]:
        context, package = self.context, self.package
        variables = commands.project_variables(context, package, Path(self.python.executable))
        if CMake.can_build(package.source):  # `lock --sources` configures only these
            return sources.with_pins(variables, context, package.sources, self.folder)
        return variables

    @cached_property
    def _needed_libraries(self) -> list[Path]:
        """List the prefix's folders in which the Python packages that it needs have libraries."""
        context = self.context
        needs = with_dependencies(
            context.workspace.packages(context.cell.backend), self.package.needs
        )
        trees = (context.package_folder(each) / UNPACKED for each in needs)
        names = {it.parent.relative_to(tree) for tree in trees for it in tree.rglob("lib*.so*")}
        return [context.prefix / SITE / name for name in sorted(names)]

    def _for_cmake(self) -> dict[str, str]:
        """scikit-build-core reads these, and so do most setup.py files that run CMake."""
        searched = {name: self.cmake_variables[name] for name in _SEARCH_PATHS}
        lists = {name: ":".join(it) for name, it in searched.items() if isinstance(it, tuple)}
        lists["CMAKE_LIBRARY_PATH"] = _joined(
            lists.get("CMAKE_LIBRARY_PATH"), *self._needed_libraries
        )
        arguments = shlex.split(self._given.get("CMAKE_ARGS", ""))
        # A setup.py may ignore CMAKE_ARGS. From the environment, they also reach CMake's probes.
        launchers = {} if self.back_end == SCIKIT_BUILD else self.context.cache.cmake_variables
        return {
            **{name: value.replace(";", ":") for name, value in lists.items()},
            **{name: ";".join(it) for name, it in launchers.items()},
            "CMAKE_ARGS": shlex.join([f"-C{self._own / commands.INITIAL_CACHE}", *arguments]),
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
            "CMAKE_GENERATOR": "Ninja",
            "CMAKE_EXECUTABLE": str(cmake_program()),
            "SKBUILD_BUILD_DIR": str(self.folder).replace("{", "{{").replace("}", "}}"),
        }

    def _compilers(self) -> dict[str, str]:
        """Lead every way to a compiler to our stand-in. CMake has its toolchain file."""
        if self.back_end == SCIKIT_BUILD:
            return {}
        toolchain, scripts = self.context.toolchain, self._scripts
        c, cxx = scripts.get("C", scripts["CXX"]), scripts["CXX"]
        variables = {
            "CC": c,
            "CXX": cxx,
            "PYTORCH_NVCC": scripts.get(toolchain.language or "", cxx),
            # Python's own link command names the compiler that it was built with.
            "LDSHARED": f"{c} -shared",
            "LDCXXSHARED": f"{cxx} -shared",
            "DIST_EXTRA_CONFIG": str(self._own / "setup.cfg"),
        }
        if self._toolkit and (compiler := self._wrapped_compiler):
            root = compiler.parents[1]
            for name, value in toolchain.env.items():
                if Path(value) in (root, compiler):
                    variables[name] = str(self._toolkit / Path(value).relative_to(root))
        return variables

    def _flags(self) -> dict[str, str]:
        context, toolchain, given = self.context, self.context.toolchain, self._given
        folders = [context.prefix / "lib", *self._needed_libraries, *toolchain.library_dirs]
        # A module lies at any depth in site-packages, or in the user's environment.
        loaded = [context.prefix / "lib", *self._needed_libraries, *toolchain.load_dirs]
        links = [] if context.cell.relocatable else [f"-Wl,-rpath,{it}" for it in loaded]
        variables = {}
        if self.back_end != SCIKIT_BUILD:
            searched = search_paths.link_folders(toolchain, context.files.folder)
            for folder in [*folders, *toolchain.link_dirs]:
                links += [f"-L{folder}", f"-Wl,-rpath-link={folder}"]
            includes = [f"-I{it}/include" for it in [context.prefix] if (it / "include").is_dir()]
            includes += [f"-isystem{it}/include" for it in [toolchain.root] if it]
            includes += search_paths.compile_flags(toolchain).get("CXX", ())
            links += [f"-L{it}" for it in searched]
            variables["CPPFLAGS"] = f"{given.get('CPPFLAGS', '')} {_quoted(includes)}"
        variables["LDFLAGS"] = f"{given.get('LDFLAGS', '')} {_quoted(links)}".strip()
        flags = toolchain.flags.by_language.get("CXX", ())
        is_debug = context.cell.build_type == "Debug"
        if flags or is_debug or context.cell.backend.is_cross:
            # These replace Python's own flags, which optimise, and are for this processor.
            inputs = context.environment(self.package).inputs
            for name in ("CFLAGS", "CXXFLAGS"):
                own = inputs.get(f"${name}", "-g" if is_debug else "-O2")
                variables[name] = " ".join([own, *flags])
        return variables

    def _write_setup_cfg(self) -> None:
        base = str(self.folder).replace("%", "%%")
        # An object's path is in its device code's key, and the default one names the Python.
        text = f"[build]\nbuild_base = {base}\nbuild_temp = {base}/temp\n"
        text += f"[egg_info]\negg_base = {base}\n"
        if headers := self.context.python_headers(Path(self.python.executable)):
            text += f"[build_ext]\ninclude_dirs = {str(headers).replace('%', '%%')}\n"
        write_atomically(self._own / "setup.cfg", text)

    @cached_property
    def _scripts(self) -> dict[str, str]:
        """Name scripts for PATH: back ends split $CXX at spaces, or take it for one file's name."""
        toolchain = self.context.toolchain
        return {
            language: f"gpuyard-{'device-' * (language == toolchain.language)}{compiler.name}"
            for language, compiler in toolchain.compilers.items()
        }

    def _script(self, language: str) -> str:
        command = shlex.join([*COMPILER, str(self._own / "compilers.json"), language])
        return f'#!/bin/sh\nexec {command} "$@"\n'

    @property
    def _wrapped_compiler(self) -> Path | None:
        toolchain, archs = self.context.toolchain, self.context.cell.archs
        compiler = toolchain.compilers.get(toolchain.language or "")
        names = archs_part(archs[0].vendor).WRAPPED_COMPILERS if archs else ()
        return compiler if compiler and compiler.name in names else None

    @cached_property
    def _toolkit(self) -> Path | None:
        """Return a toolkit of links, whose device compiler is our stand-in."""
        if self.back_end == SCIKIT_BUILD or not (compiler := self._wrapped_compiler):
            return None
        script = self._script(self.context.toolchain.language or "")
        return wrap_compiler(compiler, script, self.context.folder).parent

    def _compiler_settings(self) -> Settings:
        context, toolchain = self.context, self.context.toolchain
        device = toolchain.language or ""
        real = {name: str(toolchain.compilers[it]) for it, name in self._scripts.items()}
        if self._toolkit:
            real[str(self._toolkit)] = str(toolchain.compilers[device].parents[1])
        modes = ["add"] if self._wrapped_compiler else []
        modes += ["replace"] if self.package.force_archs and context.cell.archs else []
        return Settings(
            commands={
                language: [str(compiler), *(toolchain.device_flags if language == device else ())]
                for language, compiler in toolchain.compilers.items()
            },
            launcher=list(context.cache.launchers.get("CXX", ())),
            device_language=device,
            archs=list(map(str, context.cell.archs)),
            modes=modes,
            real=real,
            records="" if self.back_end == MESON_PYTHON else str(self.folder / RECORDS),
        )


def _quoted(flags: Sequence[str]) -> str:
    """Join flags in the one way that setuptools, Meson and CMake all split: with double quotes."""
    escaped = (flag.replace("\\", "\\\\").replace('"', '\\"') for flag in flags)
    return " ".join(it if shlex.quote(it) == it else f'"{it}"' for it in escaped)


def _joined(*paths: object) -> str:
    return os.pathsep.join(str(path) for path in paths if path)
