"""List everything that a repository takes from the store: SDKs, tools and sources."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpuyard import vendors
from gpuyard.cache.tools import tool_requests
from gpuyard.conan.sources import source_rows
from gpuyard.errors import ConfigError, choices_hint
from gpuyard.execution.sandbox import bubblewrap_request
from gpuyard.model.cells import Backend, split_backend_name
from gpuyard.model.checks import catalog_backends
from gpuyard.model.rows import HOST_PLATFORM, Row, Sdk
from gpuyard.model.wheels import parse_python
from gpuyard.model.workspace import Workspace
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store
from gpuyard.systems.make.system import Make, make_request
from gpuyard.systems.meson.system import Meson
from gpuyard.systems.meson.wraps import pinned_wraps
from gpuyard.systems.table import system_of
from gpuyard.toolchain.interpreters import SDK as PYTHON
from gpuyard.toolchain.interpreters import pinned_request
from gpuyard.toolchain.needs import (
    backend_requests,
    ctest_request,
    runtime_request,
    sanitizer_request,
    sdk_requests,
    whole_toolkit,
    without_stubs,
)


@dataclass
class Downloads:
    sdks: list[PrefixRequest] = field(default_factory=list)
    tools: list[PrefixRequest] = field(default_factory=list)  # a build can do without these
    sources: list[Row] = field(default_factory=list)  # kept as archives
    stubbed: list[PrefixRequest] = field(default_factory=list)  # toolkits in `sdks`, with stubs

    @property
    def requests(self) -> list[PrefixRequest]:
        return self.sdks + self.stubbed + self.tools

    @property
    def rows(self) -> list[Row]:
        return [row for request in self.requests for row in request.sdk.rows] + self.sources

    def add(self, other: "Downloads") -> None:
        self.sdks += [request for request in other.sdks if request not in self.sdks]
        self.tools += [request for request in other.tools if request not in self.tools]
        self.sources += [row for row in other.sources if row not in self.sources]
        self.stubbed += [request for request in other.stubbed if request not in self.stubbed]


def default_downloads(
    workspace: Workspace, *, tests: bool = False, compiler: bool = True, store: Store | None = None
) -> Downloads:
    """List what a bare `build` of each default backend needs, and the config's own rows."""
    backends = workspace.backends(only_default=True)
    return _with_own_rows(
        workspace, _of_backends(workspace, backends, tests=tests, compiler=compiler, store=store)
    )


def all_downloads(workspace: Workspace) -> Downloads:
    """List what any build or test of the config's backends needs, and the config's own rows."""
    downloads = _of_backends(workspace, workspace.backends(), tests=True)
    downloads.add(_of_backends(replace(workspace, runtime=False), workspace.backends()))
    pythons = (parse_python(it) for it in workspace.config.wheel.python if "/" not in it)
    pinned = (pinned_request(name, workspace.catalog) for name in pythons)
    downloads.add(Downloads(list(filter(None, pinned))))
    return _with_own_rows(workspace, downloads)


def named_downloads(
    workspace: Workspace,
    names: Sequence[str],
    version: str = "",
    toolkit: str = "",
    *,
    tests: bool = False,
    compiler: bool = True,
    store: Store | None = None,
) -> Downloads:
    """Each name is a backend or an SDK; `version` and `toolkit` choose among an SDK's rows."""
    catalog = workspace.catalog
    downloads = Downloads()
    for name in (name.strip().lower() for name in names):
        if name in vendors.GPU:  # a toolkit is only usable in its vendor's layout
            backend = workspace.backend(f"{name}-{version or catalog.default_version(name)}")
            downloads.add(
                _of_backends(workspace, [backend], tests=tests, compiler=compiler, store=store)
            )
        elif name in catalog.names():
            used = [] if version or toolkit else default_downloads(workspace, tests=True).requests
            chosen = [request for request in used if request.sdk.name == name]
            downloads.add(
                Downloads(chosen or [_by_name(catalog.resolve(name, version, toolkit=toolkit))])
            )
        elif split_backend_name(name):
            if version or toolkit:
                raise ConfigError(
                    f"{name} is a backend, whose name holds its version",
                    "--version and --cuda go with the name of an SDK",
                )
            downloads.add(
                _of_backends(
                    workspace,
                    [workspace.backend(name)],
                    tests=tests,
                    compiler=compiler,
                    store=store,
                )
            )
        else:
            valid = [*workspace.config.backend, *catalog_backends(catalog), *catalog.names()]
            raise ConfigError(f'there is no backend or SDK "{name}"', choices_hint(name, valid))
    return downloads


def _of_backends(
    workspace: Workspace,
    backends: Iterable[Backend],
    *,
    tests: bool = False,
    compiler: bool = True,
    store: Store | None = None,
) -> Downloads:
    downloads = Downloads()
    for backend in (each for one in backends for each in _as_built(workspace, one.name)):
        requests = backend_requests if compiler else sdk_requests
        real = without_stubs(workspace) if workspace.runtime else workspace
        sdks = list(requests(real, backend, tests=tests).values())
        if workspace.runtime and whole_toolkit(workspace, backend):
            downloads.add(Downloads(stubbed=[sdk_requests(workspace, backend)[backend.vendor]]))
        tools, sources = tool_requests(workspace, backend), source_rows(workspace, backend, store)
        if compiler and workspace.config.build.sandbox:
            sdks.append(bubblewrap_request(workspace))
        pins = [pin for package in workspace.packages(backend) for pin in package.sources or ()]
        for package in workspace.packages(backend):
            if (system := system_of(package)) is Meson:
                sources = [*sources, *pinned_wraps(package.source)]
            elif system is Make and compiler:
                platforms = dict.fromkeys([HOST_PLATFORM, *[backend.platform] * tests])
                tools = [*tools, *(make_request(workspace.catalog, it) for it in platforms)]
        if tests and (runtime := runtime_request(workspace, backend)) and runtime not in sdks:
            sdks.append(runtime)
        if tests and (sanitizer := sanitizer_request(workspace, backend)):
            tools = [*tools, sanitizer]
        if tests and (ctest := ctest_request(workspace, backend)):
            tools = [*tools, ctest]
        downloads.add(Downloads(sdks, tools, [*sources, *pins]))
    return downloads


def _as_built(workspace: Workspace, name: str) -> list[Backend]:
    """List a backend for each platform, and with each host compiler of its matrix variants."""
    plain = workspace.per_platform(name)
    compilers = [variant.host_compiler for variant in workspace.matrix_variants(plain[0])]
    return plain + [replace(each, host_compiler=it) for each in plain for it in compilers if it]


def _with_own_rows(workspace: Workspace, downloads: Downloads) -> Downloads:
    taken = {(request.sdk.name, request.sdk.version) for request in downloads.requests}
    taken |= {(row.name, row.version) for row in downloads.sources}
    for row in workspace.config.sdk:
        here = row.platform in ("", HOST_PLATFORM)
        if here and row.name not in vendors.GPU and (row.name, row.version) not in taken:
            sdk = workspace.catalog.resolve(row.name, row.version, toolkit=row.toolkit)
            downloads.add(Downloads([_by_name(sdk)]))
    return downloads


def _by_name(sdk: Sdk) -> PrefixRequest:
    # A relocated Python would put the headers and libraries of its prefix into every extension.
    return PrefixRequest(sdk, relocate=sdk.name != PYTHON)
