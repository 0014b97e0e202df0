"""Work out which SDKs a backend needs, from what its packages name in `libs`."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from gpuyard.errors import ConfigError
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend
from gpuyard.model.checks import errors_at
from gpuyard.model.libraries import Library, known_libraries
from gpuyard.model.rows import Sdk
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import PrefixRequest
from gpuyard.toolchain.protocol import vendor_of


def named_libs(workspace: Workspace, backend: Backend, *, tests: bool = False) -> dict[str, str]:
    """Map each library or SDK to its version (empty: the default), except other vendors' ones."""
    written = [lib for recipe in workspace.recipes(backend) for lib in recipe.libs]
    for package in workspace.packages(backend):
        written += package.libs + (package.test_libs if tests else ())
    return _versions(written, backend)


def _versions(written: Iterable[str], backend: Backend) -> dict[str, str]:
    versions: dict[str, str] = {}
    for lib in written:
        name, _, version = lib.partition("/")
        library = known_libraries().get(name)
        if library and library.vendor != backend.vendor:
            continue
        if version and library and library.component:
            raise ConfigError(f'"{lib}": {name} is part of the toolkit', f'write "{name}"')
        if version and versions.get(name, "") not in ("", version):
            raise ConfigError(
                f"{backend.name} is asked for both {name}/{versions[name]} and {lib}",
                "name one version in `libs`",
            )
        versions[name] = version or versions.get(name, "")
        for need in library.needs if library else ():
            versions.setdefault(need, "")
    return versions


def has_library(root: Path, library: Library) -> bool:
    linkable = not library.file or any(root.glob(f"lib*/lib{library.file}.so"))
    return linkable and (root / "include" / library.header).exists()


def backend_requests(
    workspace: Workspace, backend: Backend, *, tests: bool = False
) -> dict[str, PrefixRequest]:
    """Map SDK names to requests. The toolkit, unless it is installed, has its vendor's name."""
    catalog = workspace.catalog
    sdk_names = catalog.names()
    components: list[str] = []
    requests = {}
    with errors_at(backend.name):
        for name, version in named_libs(workspace, backend, tests=tests).items():
            library = known_libraries().get(name)
            if library and library.component:
                components.append(library.component)
            elif library and backend.root and not version and has_library(backend.root, library):
                continue
            elif library or name in sdk_names:
                if sdk := _resolve(catalog, name, version, backend):
                    requests[name] = PrefixRequest(sdk)
            elif any(
                row.component == name for row in catalog.rows(backend.vendor, backend.version)
            ):
                components.append(name)
        toolkit = vendor_of(backend).toolkit(backend, components, catalog)
    return ({backend.vendor: toolkit} if toolkit else {}) | requests


def _resolve(catalog: Catalog, name: str, version: str, backend: Backend) -> Sdk | None:
    """Resolve an SDK; None if it is tied to another vendor's toolkit."""
    sdk = catalog.resolve(name, version, toolkit=backend.toolkit_version)
    # Of components built for one Python each (NAME-cp312), only this Python's fit in the prefix.
    per_python = (re.fullmatch(r"(.+-cp)3\d+", row.component) for row in sdk.rows)
    if stems := {match[1] for match in per_python if match}:
        ours = [f"{stem}3{sys.version_info.minor}" for stem in stems]
        sdk = catalog.resolve(name, version, toolkit=backend.toolkit_version, components=ours)
    return sdk if backend.toolkit_version or not any(row.toolkit for row in sdk.rows) else None


def sanitizer_request(workspace: Workspace, backend: Backend) -> PrefixRequest | None:
    """Request the toolkit's `sanitizer` component as a separate prefix, so nothing rebuilds.

    None for an installed toolkit, or where none is pinned: PATH must then have it.
    """
    try:
        sdk = workspace.catalog.resolve(backend.vendor, backend.version, components=["sanitizer"])
    except ConfigError:
        return None
    return None if backend.root else PrefixRequest(sdk)
