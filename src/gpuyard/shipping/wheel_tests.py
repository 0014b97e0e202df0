"""Plan the packages' pytest tests against their wheels, each in a clean environment."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import gpuyard
from gpuyard.audit.binary import read_binary
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.results import BuiltCell
from gpuyard.errors import ConfigError
from gpuyard.execution.context import CellContext
from gpuyard.shipping import installing
from gpuyard.shipping.installing import TORCH, Installed, is_vendors
from gpuyard.shipping.matrix import Choice
from gpuyard.shipping.wheels import Served, Wheels, has_wheels, holding_wheels
from gpuyard.store import sites
from gpuyard.store.request import prefix_name
from gpuyard.testing import planning
from gpuyard.testing.planning import Planned
from gpuyard.testing.pytest_scope import find_pytest_scope
from gpuyard.testing.runner.borrowing import requirements_of
from gpuyard.testing.runner.bundle import TOOLS
from gpuyard.testing.runner.environments import canonical, distributions, files_of
from gpuyard.testing.runner.plan import Suite, VendorLibrary, WheelEnvironment
from gpuyard.toolchain.interpreters import pinned_request
from gpuyard.toolchain.torch import torch_parts

_PYTEST = "pytest>=8"


@contextmanager
def prepare_wheels(
    request: BuildRequest,
    choice: Choice,
    *,
    sanitize: bool = False,
    elsewhere: bool = False,
    for_bundle: bool = False,
) -> Iterator[list[Planned]]:
    """Do as `planning.prepare`, with wheels. Cells that have none are left out."""
    workspace, store = request.workspace, request.store
    cells = [cell for cell in request.cells if has_wheels(workspace, cell)] or request.cells
    for cell in cells:
        if cell.backend.is_cross:
            raise ConfigError(
                f"wheels for {cell.platform} cannot be installed on this machine",
                f"test them on {cell.platform}, or name this machine's --platform",
            )
        if cell.variant.measures_coverage:
            raise ConfigError("coverage is measured in a build, not in wheels", "drop --wheel")
    with ExitStack() as stack:
        plans = []
        for cell in cells:
            made = stack.enter_context(holding_wheels(replace(request, cells=[cell]), choice))
            planning.fetch_runtime(workspace, cell.backend, store, always=elsewhere)
            plans.append(_plan(made, request.packages, sanitize=sanitize, for_bundle=for_bundle))
        yield plans


def _plan(made: Wheels, names: Sequence[str], *, sanitize: bool, for_bundle: bool) -> Planned:
    context = made.context
    workspace, store, cell = context.workspace, context.store, context.cell
    built = BuiltCell(
        *(cell, context.toolchain, context.files.folder, context.folder, context.prefix),
        *((), (), (), None),
    )
    tested = [it for it in made.served if not names or it.wheel.package.name in names]
    packages = [served.wheel.package for served in tested]
    test_sdks = planning.fetch_test_sdks(workspace, cell.backend, store, packages)
    sanitizer = planning.sanitizer_prefix(workspace, cell.backend, store, fetch=sanitize)
    plan = planning.plan_tests(
        workspace.root, built, (), test_sdks, sanitizer, offline=store.offline
    ).plan
    plan["library_path"] = planning.sdk_folders(test_sdks)
    plan["prefix"] = str(context.folder / "installed")  # which has no library to find
    files: set[Path] = set()
    places: dict[Path, str] = {}
    root = workspace.root.resolve()
    others = {root / "build", *(it.source.resolve() for it in workspace.packages(cell.backend))}
    for served in tested:
        package = served.wheel.package
        if not (scope := find_pytest_scope(package.source.resolve(), root, others)).folder:
            continue
        python, requires = served.target.enter(context.folder), [_PYTEST, *package.test_requires]
        installed = installing.install(context, served.wheel, python, served.others, requires)
        environment = installed.environment()
        environment["links"].append(str(Path(gpuyard.__file__).parent))
        if for_bundle:
            environment = _for_another_machine(context, installed, environment)
            files.update(_carried_files(installed))
            places |= {layer: f"sites/{layer.name}" for layer in installed.layers}
        complete = for_bundle or workspace.runtime
        required = installing.machine_libraries(context, installed, has_vendors_wheels=complete)
        folders = installing.machine_folders(context.toolchain, required)
        plan["library_path"] = list(dict.fromkeys([*folders, *plan["library_path"]]))
        test_libs = [name.partition("/")[0] for name in package.test_libs]
        libraries = required | planning.sdk_contents(test_sdks, test_libs)
        binaries = (read_binary(installed.folder / path) for path in installed.binaries())
        plan["suites"].append(
            Suite(
                name=_suite_name(served, is_alone=packages.count(package) == 1),
                ctests=[],
                hooks=[],
                pytest_folder=scope.folder,
                pytest_arguments=list(scope.arguments),
                pytest_inputs=list(scope.inputs),
                library_path=[],
                device_code=[
                    planning.device_code(it) for it in binaries if it.images and not it.bare
                ],
                libraries=[
                    VendorLibrary(name=name, path=str(path), required=name in required)
                    for name, path in sorted(libraries.items())
                ],
                environment=environment,
            )
        )
    if for_bundle:
        tool = metadata.distribution("packaging")
        for file in files_of(tool):
            site = Path(str(tool.locate_file("")))
            top = file.relative_to(site).parts[0]
            places[site / top] = f"{TOOLS}/{top}"
            files.update([file] if file.suffix != ".pyc" else [])
    return Planned(built, plan, frozenset(files), places)


def _suite_name(served: Served, *, is_alone: bool) -> str:
    wheel = served.wheel
    target = served.target.python.name + (wheel.torch and f",torch{wheel.torch}")
    return wheel.package.name if is_alone else f"{wheel.package.name}[{target}]"


def _carried(installed: Installed) -> dict[str, metadata.Distribution]:
    layers = distributions(map(sites.site_packages, reversed(installed.layers)))
    others = {name: it for name, it in layers.items() if not is_vendors(name) and name != TORCH}
    return others | distributions([sites.site_packages(installed.folder)])


def _carried_files(installed: Installed) -> Iterator[Path]:
    return (file for it in _carried(installed).values() for file in files_of(it))


def _for_another_machine(
    context: CellContext, installed: Installed, environment: WheelEnvironment
) -> WheelEnvironment:
    """Replace what is this machine's by requirements, which that machine must meet."""
    python, carried = installed.python, _carried(installed)
    markers = installing.markers_of(python)
    required = [it for each in carried.values() for it in requirements_of(each, (), markers)]
    required += [*installed.requirements, *([Requirement(TORCH)] if installed.has_torch else [])]
    # Those that only an extra asks for.
    layers = distributions(map(sites.site_packages, installed.layers))
    required += [Requirement(name) for name in layers]
    takes = {str(it) for it in required if canonical(it.name) not in carried}
    part, backend = torch_parts().get(context.cell.backend.vendor), context.cell.backend
    torch = installed.borrowed.get(TORCH)
    pinned = pinned_request(python.name, context.workspace.catalog)
    prefix = pinned and context.store.folders.prefixes / prefix_name(pinned)
    return {
        **environment,
        "interpreter": str(prefix / "bin" / f"python{python.name}") if prefix else "",
        "links": [],
        "takes": sorted(takes),
        "built_with": [f"{TORCH}=={torch.version}"] if torch else [],
        "torch_toolkit": (
            {part.TOOLKIT: str(backend.release[0])} if part and installed.wheel.torch else {}
        ),
    }
