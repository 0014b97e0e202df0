"""Build the wheels of a cell for each Python and torch, and keep them once all of them load."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from packaging import tags
from packaging.utils import parse_wheel_filename

from gpuyard.builder.cells import build_open_cells
from gpuyard.builder.opening import open_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.builder.selection import check_names
from gpuyard.errors import ConfigError
from gpuyard.execution.context import CellContext
from gpuyard.files import output_file
from gpuyard.model.cells import Cell
from gpuyard.model.packages import Package, with_dependencies
from gpuyard.model.pyproject import is_python_project
from gpuyard.model.versions import parse_version
from gpuyard.model.workspace import Workspace
from gpuyard.shipping import epoch, labels
from gpuyard.shipping.finishing import finish_wheel
from gpuyard.shipping.installing import BuiltWheel, check_loading, install, with_real_paths
from gpuyard.shipping.matrix import Choice, Matrix, Target
from gpuyard.shipping.requirements import Externals
from gpuyard.shipping.sdists import Sdist, make_sdist
from gpuyard.systems.python.backend import build_wheel
from gpuyard.toolchain.prepare import fetch_whole_toolkit
from gpuyard.toolchain.python import Python
from gpuyard.toolchain.torch import uses_torch


@dataclass(frozen=True)
class Served:
    """A wheel and a target that it serves, with the other wheels that serve that target."""

    wheel: BuiltWheel
    target: Target
    others: Sequence[BuiltWheel]


@dataclass
class Wheels:
    """The checked wheels of an open cell. They lie in its folder."""

    context: CellContext
    served: list[Served] = field(default_factory=list)
    sdists: list[Path] = field(default_factory=list)


def make_wheels(
    request: BuildRequest, choice: Choice, output: Path | None
) -> tuple[list[BuiltWheel], list[Path]]:
    """Put the wheels and the source archives into the output folder, and return both."""
    (cell,) = request.cells
    output = (output or request.workspace.root / "dist" / cell.name).absolute()
    if output.exists() and not output.is_dir():
        raise ConfigError(f"--output: {output} is a file", "name a directory")
    with holding_wheels(request, choice) as made:
        wheels = {it.wheel.path: it.wheel for it in made.served}
        for path in wheels:
            labels.refuse_to_replace(output / path.name, path)
        for path in [*wheels, *made.sdists]:
            with path.open("rb") as source, output_file(output / path.name) as file:
                shutil.copyfileobj(source, file)
    kept = [replace(wheel, path=output / path.name) for path, wheel in wheels.items()]
    return kept, [output / path.name for path in made.sdists]


@contextmanager
def holding_wheels(request: BuildRequest, choice: Choice) -> Iterator[Wheels]:
    """Build and load the wheels of one cell. No other build changes them until the block ends."""
    workspace, (cell,), store = request.workspace, request.cells, request.store
    chosen = _chosen(workspace, cell, request.packages)
    # The wheels of those that it needs are made too, since it links and requires them.
    used = with_dependencies(workspace.packages(cell.backend), chosen)
    epoch.source_date_epoch()
    matrix = Matrix(workspace, store, cell.backend, used, choice)
    with open_cells(replace(request, cells=[replace(cell, relocatable=True)])) as (context,):
        fetch_whole_toolkit(workspace, cell.backend, store)  # the wheels are loaded
        builder, made = _Builder(request, context, matrix, used, choice), Wheels(context)
        with _checking(context) as check:
            for target in matrix.targets:
                wheels = builder.wheels_for(target)
                for wheel in wheels:
                    if not any(_is_same(it, wheel, target) for it in made.served):
                        made.served.append(Served(wheel, target, wheels))
                        check(made.served[-1])
        made.sdists = [it.archive for it in builder.sdists.values()]
        if stats := context.cache.stats():
            store.reporter.note(f"cache: {stats}")
        yield made


def has_wheels(workspace: Workspace, cell: Cell) -> bool:
    return any(is_python_project(it.source) for it in workspace.packages(cell.backend))


class _Builder:
    def __init__(
        self,
        request: BuildRequest,
        context: CellContext,
        matrix: Matrix,
        used: Sequence[Package],
        choice: Choice,
    ) -> None:
        self._request, self._context, self._matrix = request, context, matrix
        self._used, self._from_sdists = used, choice.sdist
        self._packages = [package for package in used if is_python_project(package.source)]
        self._needs = [name for it in self._packages for name in (*it.needs, *it.recipes)]
        self._needs_were_built_for: list[Target] = []
        self._built: list[BuiltWheel] = []
        self.sdists: dict[str, Sdist] = {}

    def wheels_for(self, target: Target) -> list[BuiltWheel]:
        """Return one wheel of each package. One that an earlier target made may serve again."""
        wheels: list[BuiltWheel] = []
        for package in self._packages:
            torch = target.torch_minor if self._is_extension(package) else ""
            made = (it for it in self._built if (it.package, it.torch) == (package, torch))
            if not (wheel := next((it for it in made if serves(it.path, target.python)), None)):
                self._built.append(wheel := self._build(package, target, torch, wheels))
            wheels.append(wheel)
        return wheels

    def _is_extension(self, package: Package) -> bool:
        return any(uses_torch(it.source) for it in with_dependencies(self._used, [package.name]))

    def _build(
        self, package: Package, target: Target, torch: str, earlier: Sequence[BuiltWheel]
    ) -> BuiltWheel:
        context, python_tag = self._context, ""
        python, raw = self._run_back_end(package, target, torch)
        # A newer Python's headers count no references to None, which ends an older one.
        if (oldest := _abi3_floor(raw)) and parse_version(oldest) < parse_version(python.version):
            if older := self._matrix.like(target, oldest, needs_torch=bool(torch)):
                python, raw = self._run_back_end(package, older, torch)
            else:
                python_tag = f"cp{python.version.replace('.', '')}"
                context.reporter.warn(
                    f"{package.name} is for Python {oldest} and later, but there is no Python "
                    f"{oldest}{torch and f' with torch {torch}'} to build it with; "
                    f"its wheel is tagged for {python.version} and later"
                )
        raw = labels.rename(raw, self._matrix.labels.of(torch), python_tag)
        needed = with_dependencies(self._used, [package.name])
        externals = Externals(
            context.toolchain,
            python.torch if torch else None,
            context.workspace.catalog,
            context.store,
            [it.path for it in earlier if it.package in needed],
        )
        finished = finish_wheel(context, package, raw, externals)
        (folder := context.folder / "finished").mkdir(exist_ok=True)
        if (path := folder / finished.name).exists():
            other = next(it for it in self._built if it.path == path)
            raise ConfigError(
                f"{path.name} is the wheel of both {other.package.name} for Python {other.python} "
                f"and {package.name} for Python {python.name}",
                "give each project a name of its own, and each Python once",
            )
        return BuiltWheel(package, finished.rename(path), python.name, torch, externals)

    def _run_back_end(self, package: Package, target: Target, torch: str) -> tuple[Python, Path]:
        context = self._context
        python = target.enter(context.folder)
        self._build_needs(target, python)
        own_torch = python.torch if torch else None
        if self._from_sdists:
            if package.name not in self.sdists:
                self.sdists[package.name] = make_sdist(context, package, python, own_torch)
            package = replace(package, source=self.sdists[package.name].source)
        return python, build_wheel(context, package, python, own_torch)

    def _build_needs(self, target: Target, python: Python) -> None:
        """Build them once; or for each target, if one is compiled against torch."""
        context, done = self._context, self._needs_were_built_for
        with_torch = any(uses_torch(it.source) for it in self._used if it.name in self._needs)
        if self._needs and (not done or (with_torch and done[-1] != target and python.torch)):
            context.python = Path(python.executable)
            build_open_cells(replace(self._request, packages=self._needs), [context])
            done.append(target)


def serves(wheel: Path, python: Python) -> bool:
    """Check whether a Python can install a wheel, on the platform that the wheel is for."""
    held, version = parse_wheel_filename(wheel.name)[3], parse_version(python.version)
    platforms = [tag.platform for tag in held]
    abi = f"cp{python.name.replace('.', '')}"
    taken = [*tags.cpython_tags(version, [abi], platforms)]
    return not held.isdisjoint([*taken, *tags.compatible_tags(version, None, platforms)])


def _abi3_floor(wheel: Path) -> str:
    """Return the oldest Python that an abi3 wheel is tagged for, or "" for any other wheel."""
    stable = (tag.interpreter for tag in parse_wheel_filename(wheel.name)[3] if tag.abi == "abi3")
    return min((f"3.{name.removeprefix('cp3')}" for name in stable), key=parse_version, default="")


def _is_same(served: Served, wheel: BuiltWheel, target: Target) -> bool:
    return served.wheel is wheel and served.target.python.name == target.python.name


@contextmanager
def _checking(context: CellContext) -> Iterator[Callable[[Served], None]]:
    """Install and load wheels in turn, while the next ones are built. The block waits for all.

    The first failure of either ends both.
    """
    waiting: SimpleQueue[tuple[Served, Python] | None] = SimpleQueue()
    failures: list[BaseException] = []

    def fail(error: BaseException) -> None:
        failures.append(error)
        context.runner.stop()

    def load() -> None:
        try:
            for served, python in iter(waiting.get, None):
                check_loading(context, install(context, served.wheel, python, served.others))
        except BaseException as error:  # its environment stays, for the user to try
            fail(error)

    def check(served: Served) -> None:
        if context.cell.backend.is_cross:
            name = served.wheel.path.name
            context.reporter.warn(f"{name} is for another machine: it was not loaded")
        else:
            waiting.put((served, with_real_paths(served.target.enter(context.folder))))

    # A daemon, since pip may wait long for an index, and only gpuyard's own end stops pip.
    (loader := Thread(target=load, daemon=True)).start()
    try:
        try:
            yield check
        finally:
            waiting.put(None)
        loader.join()
    except BaseException as error:
        fail(error)
    if failures:
        raise failures[0]


def _chosen(workspace: Workspace, cell: Cell, names: Sequence[str]) -> list[str]:
    way_out = "add a pyproject.toml whose [build-system] names scikit-build-core or setuptools"
    check_names(workspace, [cell.backend], names)
    projects = [it.name for it in workspace.packages(cell.backend) if is_python_project(it.source)]
    for name in names:
        if name not in projects:
            raise ConfigError(f'"{name}" has no pyproject.toml that builds a wheel', way_out)
    if not projects:
        raise ConfigError(f"no package of {cell.backend.name} has a pyproject.toml", way_out)
    return [name for name in projects if name in names or not names]
