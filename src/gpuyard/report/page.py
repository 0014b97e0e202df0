"""Render the report as a page, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from rich.filesize import decimal

from gpuyard.report.cells import CellReport
from gpuyard.report.gpus import GpuSupport
from gpuyard.testing.runner.results import CaseResult, count


def render_page(cells: Sequence[CellReport]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": decimal, "duration": _duration, "tally": count}
    kinds = {name: each.third_party for cell in cells for name, each in cell.packages.items()}
    return environment.get_template("report.html.j2").render(
        cells=cells,
        packages=sorted(kinds.items(), key=lambda item: (item[1], item[0])),
        written=datetime.now(UTC),
        results_of=_results_of,
        gpu_groups=_gpu_groups,
        skip_reasons=_skip_reasons,
    )


def report_document(cells: Sequence[CellReport], path: Path) -> dict[str, object]:
    return {"path": path, "cells": [_cell_document(cell) for cell in cells]}


def _cell_document(cell: CellReport) -> dict[str, object]:
    tests = (
        dict([*count(cell.tests.results).items(), ("stale", cell.stale)]) if cell.tests else None
    )
    return {
        "name": cell.name,
        "backend": cell.backend,
        "platform": cell.platform,
        "archs": cell.archs,
        "build_type": cell.build_type,
        "variant": cell.variant or None,
        "configured": cell.configured,
        "built": cell.built,
        "packages": cell.packages,
        "tests": tests,
        "problems": cell.problems,
    }


def _results_of(cell: CellReport, package: str | None = None) -> list[CaseResult]:
    results = cell.tests.results if cell.tests else ()
    return [result for result in results if package in (None, result.suite)]


def _gpu_groups(cell: CellReport) -> dict[tuple[GpuSupport, ...], list[str]]:
    """Group the binaries that run on the same GPUs, to show those once."""
    groups = defaultdict(list)
    for package in cell.packages.values():
        for binary in package.binaries:
            if binary.gpus:
                groups[binary.gpus].append(Path(binary.path).name)
    return groups


def _skip_reasons(results: Sequence[CaseResult]) -> list[tuple[str, list[CaseResult]]]:
    skipped = [result for result in results if result.status == "skipped"]
    reasons = Counter(result.reason for result in skipped).most_common()
    return [(reason, [each for each in skipped if each.reason == reason]) for reason, _ in reasons]


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
