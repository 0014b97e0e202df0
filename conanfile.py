"""This monorepo as one Conan package, for the cell of the profile that `gpuyard env` names."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import yaml
from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.build import cmd_args_to_string
from conan.tools.cmake import CMake, CMakeToolchain
from conan.tools.files import collect_libs, copy, load

_RECIPES = ("third_party",)


class Monorepo(ConanFile):
    name = "gpuyard-packages"
    version = "0.1.0"
    description = "The packages that gpuyard.toml lists, with their headers and CMake files"
    license = "MIT"
    package_type = "shared-library"
    settings = "os", "arch", "compiler", "build_type"
    exports = "gpuyard.toml", *(f"{folder}/*/conandata.yml" for folder in _RECIPES)

    @property
    def workspace(self) -> dict:
        """Consumers load this recipe too, and need not have gpuyard."""
        return tomllib.loads(load(self, Path(self.recipe_folder) / "gpuyard.toml", "utf-8-sig"))

    @property
    def selectors(self) -> list[str]:
        """The vendor and the backend: the more exact one comes last, and wins."""
        return [self.conf.get(f"user.gpuyard:{key}", default="") for key in ("vendor", "backend")]

    def layers(self, table: dict) -> list[dict]:
        extras = {name.lower(): extra for name, extra in table.get("backend", {}).items()}
        return [table, *(extras[name] for name in self.selectors if name in extras)]

    def packages(self) -> dict[str, dict]:
        """The tables of this backend's packages, each with its `needs` and `options` merged."""
        merged = {}
        for name, table in self.workspace["package"].items():
            if set(self.selectors) & set(map(str.lower, table.get("vendors", self.selectors))):
                layers = self.layers(table)
                merged[name] = {
                    "path": _path(name, table),
                    "needs": [need for layer in layers for need in layer.get("needs", [])],
                    "options": {
                        k: v for part in layers for k, v in part.get("options", {}).items()
                    },
                }
        return merged

    def recipe_data(self, name: str) -> dict:
        paths = (Path(self.recipe_folder, folder, name, "conandata.yml") for folder in _RECIPES)
        path = next(filter(Path.is_file, paths), None)
        return (yaml.safe_load(path.read_bytes()) or {}) if path else {}

    def recipe_version(self, name: str) -> str:
        """As gpuyard chooses it: the config's, or else by the recipe's conandata.yml."""
        leader = self.recipe_data(name).get("version_of", name)
        tables = self.workspace.get("third_party", {})
        layers = [layer for each in (leader, name) for layer in self.layers(tables.get(each, {}))]
        vendor, backend = self.selectors
        defaults = [self.recipe_data(each).get("defaults", {}) for each in (leader, name)]
        keys = (vendor, backend.partition(".")[0], backend)
        versions = [table.get(key) for table in defaults for key in keys]
        versions += [layer.get("version") for layer in layers]
        return next(filter(None, reversed(versions)), "[*]")

    def export_sources(self):
        root, exported = Path(self.recipe_folder), Path(self.export_sources_folder)
        copy(self, "LICENSE", root, exported)
        for name, table in self.workspace["package"].items():
            path = _path(name, table)
            copy(self, "*", root / path, exported / path, excludes=["*__pycache__*", "build/*"])

    def requirements(self):
        packages = self.packages()
        needs = {need for package in packages.values() for need in package["needs"]}
        for name in sorted(needs - packages.keys()):
            reference = f"{name}/{self.recipe_version(name)}"
            self.requires(reference, transitive_headers=True, transitive_libs=True)

    def validate(self):
        if not all(self.selectors):
            raise ConanInvalidConfiguration("it needs the profile that `gpuyard env BACKEND` names")

    def layout(self):
        self.folders.build = "build"
        self.folders.generators = "build/generators"

    def generate(self):
        CMakeToolchain(self).generate()

    def build(self):
        """Each package is installed before the next is configured, which may need it."""
        packages = self.packages()
        staged = Path(self.build_folder) / "prefix"
        needs = {name: package["needs"] for name, package in packages.items()}
        for name in filter(packages.__contains__, TopologicalSorter(needs).static_order()):
            cmake = CMake(self)
            variables = {"BUILD_TESTING": False, "CMAKE_PREFIX_PATH": staged}
            variables |= packages[name]["options"]
            cmake.configure(variables, packages[name]["path"], subfolder=f"packages/{name}")
            cmake.build(subfolder=f"packages/{name}")
            install = ["cmake", "--install", f"packages/{name}", "--prefix", str(staged)]
            self.run(cmd_args_to_string(install))

    def package(self):
        copy(self, "*", Path(self.build_folder) / "prefix", self.package_folder)
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder) / "licenses")

    def package_info(self):
        # One target for everything; each package's own CMake files can be found as well.
        self.cpp_info.libs = collect_libs(self)
        self.cpp_info.builddirs = ["."]


def _path(name: str, table: dict) -> str:
    return table.get("path", f"packages/{name}").replace("\\", "/")
