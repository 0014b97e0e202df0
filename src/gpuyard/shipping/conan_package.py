"""Gather the files of a cell's own packages, for the root conanfile.py to pack."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from gpuyard.builder.results import BuiltCell
from gpuyard.conan.messages import Prebuilt
from gpuyard.errors import AuditError
from gpuyard.model.workspace import Workspace
from gpuyard.shipping.archive import copy_files, installed_files, relocate_tree
from gpuyard.shipping.leaks import machine_folders, refuse_leaks
from gpuyard.shipping.libraries import host_binaries
from gpuyard.shipping.licenses import copy_package_licenses, copy_source_licenses
from gpuyard.shipping.machine import machine_libraries
from gpuyard.store.store import Store


def stage_packages(workspace: Workspace, built: BuiltCell, tree: Path, store: Store) -> Prebuilt:
    """Fill `tree` as `dist` would, but leave each recipe's files to its own Conan package."""
    own = {name for names in installed_files(built, recipes=()).values() for name in names}
    owners = {
        name: library.name
        for library in built.third_party
        for name in library.state.installed
        if name not in own
    }
    _refuse_paths_of_recipes(built.prefix, own, owners)
    libraries = [name for name in owners if ".so" in Path(name).name]
    copy_files(built.prefix, [*own, *libraries], tree)  # or they would count as not installed
    relocate_tree(built, tree)
    machine_libraries(built, tree, {Path(name).name for name in libraries})
    for name in libraries:
        (tree / name).unlink()
    packages = [each.package for each in built.packages]
    folders = machine_folders(workspace.root, store.home, packages)
    refuse_leaks(tree, folders, built.prefix, store.reporter)
    copy_package_licenses(packages, workspace.root, tree / "licenses", store.reporter)
    copy_source_licenses((it.build_folder for it in built.packages), tree / "licenses")
    needed = {name for linkage in host_binaries(tree).values() for name in linkage.needed}
    linked = {owners[name] for name in libraries if Path(name).name in needed}
    return Prebuilt(str(tree), tuple(sorted(linked)))


def _refuse_paths_of_recipes(prefix: Path, own: Collection[str], owners: Mapping[str, str]) -> None:
    """Refuse a link or a config that names a recipe's file, which a consumer has elsewhere."""
    mention = re.compile(rf"{re.escape(str(prefix))}/([^\s\";>)]+)")
    for name in sorted(own):
        path = prefix / name
        if path.is_symlink():
            named = [os.path.relpath(path.parent / path.readlink(), prefix)]
        elif path.suffix in (".cmake", ".pc"):
            named = mention.findall(os.fsdecode(path.read_bytes()))
        else:
            continue
        for file in filter(owners.__contains__, named):
            raise AuditError(
                f"{name} names {file}, which belongs to the Conan package {owners[file]}",
                "link imported targets, not files, and install no symlink to a recipe's file",
            )
