"""Collect the report's data on each cell from the files under build/."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gpuyard.audit.binary import read_binary
from gpuyard.builder.record import Part, Record, read_record
from gpuyard.errors import AuditError, ConfigError, RunError
from gpuyard.events import Reporter
from gpuyard.files import listing
from gpuyard.model.cells import RELOCATABLE_SUFFIX, Backend
from gpuyard.model.workspace import Workspace, gpuyard_home
from gpuyard.report.gpus import GpuSupport, ptx_needs, supported_gpus
from gpuyard.report.junit import JunitReport, read_junit


@dataclass(frozen=True)
class BinaryReport:
    path: str
    size: int
    # Bytes of device code, by architecture.
    archs: dict[str, int]
    ptx_needs: dict[str, str]
    intermediate: tuple[str, ...]
    missing: list[str]
    gpus: tuple[GpuSupport, ...]
    unreadable: tuple[str, ...]
    kernels: list[dict[str, str | int | None]]


@dataclass(frozen=True)
class PackageReport:
    built: bool = False
    third_party: bool = False
    version: str = ""
    seconds: float | None = None
    binaries: tuple[BinaryReport, ...] = ()


@dataclass
class CellReport:
    name: str
    backend: str
    platform: str
    archs: list[str]
    build_type: str
    packages: dict[str, PackageReport]
    configured: bool = True
    variant: str = ""
    built: bool = False
    toolchain: str = ""
    tests: JunitReport | None = None
    # A binary has changed since the tests ran.
    stale: bool = False
    problems: list[str] = field(default_factory=list)


def collect_cells(workspace: Workspace, reporter: Reporter) -> list[CellReport]:
    """List the config's cells, then any others that were built."""
    backends = {backend.name: backend for backend in workspace.backends()}
    cells = {cell.name: cell for each in backends.values() for cell in _configured(workspace, each)}
    for folder in filter(Path.is_dir, listing(workspace.root / "build")):
        if not folder.name.endswith(RELOCATABLE_SUFFIX) and (record := read_record(folder)):
            if folder.name not in cells:
                backend = backends.get(record.backend)
                packages = _expected(workspace, backend) if backend else {}
                cells[folder.name] = CellReport(
                    folder.name,
                    record.backend,
                    record.platform,
                    record.archs,
                    record.build_type,
                    packages,
                    False,
                    record.variant,
                )
            _fill(cells[folder.name], record, folder, workspace.root)
            for problem in cells[folder.name].problems:
                reporter.warn(problem)
    return list(cells.values())


def _configured(workspace: Workspace, backend: Backend) -> list[CellReport]:
    try:
        cells = [
            (
                cell.name,
                cell.platform,
                list(map(str, cell.archs)),
                cell.build_type,
                cell.variant.name,
            )
            for cell in workspace.matrix_cells(backend.name)
        ]
    except ConfigError:  # the config was checked on loading, all but `native`, which needs a GPU
        cells = [(backend.name, backend.platform, ["native"], "", "")]
    return [
        CellReport(
            name,
            backend.name,
            platform,
            archs,
            build_type,
            _expected(workspace, backend),
            variant=variant,
        )
        for name, platform, archs, build_type, variant in cells
    ]


def _expected(workspace: Workspace, backend: Backend) -> dict[str, PackageReport]:
    packages = {package.name: PackageReport() for package in workspace.packages(backend)}
    recipes = workspace.recipes(backend)
    return {recipe.name: PackageReport(third_party=True) for recipe in recipes} | packages


def _fill(cell: CellReport, record: Record, folder: Path, root: Path) -> None:
    cell.built, cell.toolchain = True, record.toolchain
    shorten = partial(_without_local_paths, root)
    changed = [0]

    def read(part: Part, *, third_party: bool) -> PackageReport:
        binaries = []
        for name, missing in part.binaries.items():
            try:
                binaries.append(_binary(folder, name, missing))
                changed.append((folder / name).stat().st_mtime_ns)
            except AuditError as error:
                cell.problems.append(f"{shorten(error.message)}; build the cell again")
        whole = len(binaries) == len(part.binaries)
        return PackageReport(whole, third_party, part.version, part.seconds, tuple(binaries))

    for parts, third_party in ((record.third_party, True), (record.packages, False)):
        cell.packages |= {name: read(part, third_party=third_party) for name, part in parts.items()}
    if (junit := folder / "junit.xml").is_file():
        try:
            cell.tests = read_junit(junit, shorten)
            cell.stale = junit.stat().st_mtime_ns < max(changed)
        except RunError as error:
            cell.problems.append(f"{shorten(error.message)}; {error.hint}")


def _binary(folder: Path, name: str, missing: list[str]) -> BinaryReport:
    binary = read_binary(folder / name, kernels=True)
    sizes: Counter[object] = Counter()
    for image in binary.images:
        sizes[image.arch] += image.size
    return BinaryReport(
        name.removeprefix("prefix/"),
        binary.path.stat().st_size,
        {str(arch): sizes[arch] for arch in binary.archs},
        ptx_needs(binary),
        binary.intermediate,
        missing,
        supported_gpus(binary),
        tuple(binary.unreadable),
        [kernel.document() for kernel in binary.kernels],
    )


def _without_local_paths(root: Path, text: str) -> str:
    """Hide where the checkout and the store are, since the page is meant to be shared."""
    return text.replace(f"{gpuyard_home()}/", "$GPUYARD_HOME/").replace(f"{root}/", "")
