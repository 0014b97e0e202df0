"""Fetch and check what cells need, and resolve their toolchains."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.errors import ToolchainError
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Cell
from gpuyard.model.libraries import known_libraries
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import prefix_name
from gpuyard.store.store import Store
from gpuyard.toolchain import sdk_targets
from gpuyard.toolchain.choice import choose_host
from gpuyard.toolchain.flags import with_variant
from gpuyard.toolchain.host import PLAIN_NAMES
from gpuyard.toolchain.isolation import isolate
from gpuyard.toolchain.needs import (
    BINUTILS,
    EMULATOR,
    TOOLS,
    backend_requests,
    has_library,
    missing_programs,
    named_libs,
    native_backend,
    planned_host,
    runtime_request,
)
from gpuyard.toolchain.pinned import PinnedToolchain, emulator_command
from gpuyard.toolchain.protocol import Toolchain, vendor_of
from gpuyard.toolchain.torch import archs_variables


def prepare_toolchains(
    workspace: Workspace, cells: Sequence[Cell], store: Store
) -> list[Toolchain]:
    _check_path(workspace.root, "move the checkout")
    _check_path(store.home, "set GPUYARD_HOME to another folder")
    backends = dict.fromkeys(cell.backend for cell in cells)
    # Before the download, which a bad choice must not start, and which a note may explain.
    planned = [host.note for backend in backends if (host := planned_host(workspace, backend))]
    wanted = {backend: backend_requests(workspace, backend) for backend in backends}
    for note in filter(None, dict.fromkeys(planned)):
        store.reporter.note(note)
    paths = iter(store.fetch([request for named in wanted.values() for request in named.values()]))
    prefixes = {backend: {name: next(paths) for name in named} for backend, named in wanted.items()}
    toolchains = [toolchain_at(workspace, cell, prefixes[cell.backend], store) for cell in cells]
    for note in dict.fromkeys(note for toolchain in toolchains for note in toolchain.notes):
        if note not in planned:
            store.reporter.note(note)
    for warning in dict.fromkeys(text for toolchain in toolchains for text in toolchain.warnings):
        store.reporter.warn(warning)
    return toolchains


def toolkit_at(cell: Cell, root: Path | None, catalog: Catalog, store: Store) -> Toolchain:
    """Combine the vendor's toolkit at `root` with a host toolchain that it accepts."""
    vendor = vendor_of(cell.backend)
    host = choose_host(cell.backend, vendor.host_limits(cell.backend, root, catalog), catalog)
    if isinstance(host, PinnedToolchain):
        # It is there already, unless only the toolkit's own files could tell that it is needed.
        host = host.at(store.fetch([host.request])[0])
    toolkit = vendor.toolchain(cell, root, host)
    if host is None:
        return toolkit
    toolchain = replace(
        toolkit,
        host=host,
        compilers={**host.compilers, **toolkit.compilers},
        conan_settings=host.conan_settings,
        identity=", ".join(filter(None, [toolkit.identity, host.identity])),
        notes=(host.note,) if host.note else (),
    )
    return isolate(toolchain, host)


def toolchain_at(
    workspace: Workspace, cell: Cell, prefixes: Mapping[str, Path], store: Store
) -> Toolchain:
    """Resolve the toolchain of a cell whose SDKs are at `prefixes`."""
    backend = cell.backend
    sdks = {name: path for name, path in prefixes.items() if name not in TOOLS}
    toolchain = toolkit_at(cell, sdks.pop(backend.vendor, backend.root), workspace.catalog, store)
    sdks = {name: sdk_targets.sdk_root(path) for name, path in sdks.items()}
    if EMULATOR in prefixes and toolchain.host and toolchain.host.pinned:
        emulator = emulator_command(prefixes[EMULATOR], toolchain.host.pinned)
        toolchain = replace(toolchain, emulator=emulator)
    if BINUTILS in prefixes:
        toolchain = replace(
            toolchain,
            bin_dirs=(*toolchain.bin_dirs, prefixes[BINUTILS] / PLAIN_NAMES),
            notes=(f"PATH has no {' or '.join(missing_programs(backend))}: using pinned binutils",),
        )
    if native := native_backend(workspace, backend):
        tools = toolkit_at(Cell(native, (), variant=cell.variant), None, workspace.catalog, store)
        toolchain = replace(toolchain, native=with_variant(tools))
    if runtime := runtime_request(workspace, backend):
        vendor = vendor_of(backend)
        real = store.folders.prefixes / prefix_name(runtime) / vendor.runtime_folder
        toolchain = replace(
            toolchain,
            real_libraries=real,
            library_dirs=(*toolchain.library_dirs, *([real] if vendor.runtime_on_runpath else [])),
            run_dirs=(*([] if vendor.runtime_on_runpath else [real]), *toolchain.run_dirs),
            warnings=tuple(vendor.missing_kernels(cell, runtime.sdk.rows)),
        )
    libraries = [name for name in named_libs(workspace, backend) if name in known_libraries()]
    for name in libraries:
        library = known_libraries()[name]
        if name in sdks or toolchain.root is None:
            continue
        if not has_library(toolchain.root, library):
            raise ToolchainError(
                f"{backend.name}: {toolchain.root} has no {name} "
                f"({library.paths[0] if library.paths else f'{library.header}, its library'})",
                "install it there, or remove `root` to have the toolkit fetched"
                if backend.root
                else "run `gpuyard verify-sdks --repair`",
            )
        if not library.component:
            sdks[name] = toolchain.root
    folders = [folder for prefix in sdks.values() for folder in sdk_targets.library_dirs(prefix)]
    toolchain = replace(
        toolchain,
        sdks=sdks,
        env={**toolchain.env, **archs_variables(cell)},
        prefixes=tuple(dict.fromkeys([*toolchain.prefixes, *sdks.values()])),
        library_dirs=tuple(dict.fromkeys([*toolchain.library_dirs, *folders])),
    )
    toolchain = with_variant(vendor_of(backend).with_sdks(toolchain))
    if toolchain.host and toolchain.host.pinned:  # a linker looks for a RUNPATH inside its sysroot
        toolchain = replace(toolchain, link_dirs=(*toolchain.library_dirs, *toolchain.link_dirs))
    return replace(
        toolchain, cmake={**toolchain.cmake, **_disable_system_library_search(toolchain)}
    )


def _disable_system_library_search(toolchain: Toolchain) -> dict[str, str]:
    """Keep CMake from taking a library that no SDK holds from another toolkit on the machine.

    CMake does not search for a variable that is set but empty. That also saves most of its time.
    """
    if not toolchain.searches:
        return {}
    folders = [prefix / name for prefix in toolchain.prefixes for name in ("lib", "lib64")]
    files = (file for folder in {*folders, *toolchain.library_dirs} for file in folder.glob("lib*"))
    held = {file.stem.lower() for file in files if file.suffix in (".so", ".a")}
    return {variable: "" for variable, name in toolchain.searches.items() if name not in held}


def _check_path(path: Path, fix: str) -> None:
    if bad := next((char for char in str(path) if char in ':;,"$\\`\n'), None):
        raise ToolchainError(f"CMake and the compilers cannot take the {bad!r} in {path}", fix)
    try:
        str(path).encode()
    except UnicodeError:
        raise ToolchainError(
            f"{path} cannot be encoded in the current locale", f"set LC_ALL=C.UTF-8, or {fix}"
        ) from None
