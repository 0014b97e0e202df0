"""Run gpuyard and its peers on the same work, and print how they compare."""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.report import table, update_doc
from benchmarks.results import Results, Series, SuiteResult, read_results, write_results
from benchmarks.scratch import ROOT, Scratch
from benchmarks.suites import (
    develop,
    fetch,
    first_build,
    install,
    large,
    monorepo,
    packages,
    rocrand,
    sandbox,
    shards,
    store,
    torch_wheels,
    warm_cache,
    zfp,
)
from gpuyard.errors import GpuyardError
from gpuyard.execution.jobs import find_resources

_SUITES: dict[str, Callable[[Scratch, int | None], Series]] = {
    "packages": packages.measure,
    "sandbox": sandbox.measure,
    "develop": develop.measure,
    "torch-wheels": torch_wheels.measure,
    "fetch": fetch.measure,
    "first-build": first_build.measure,
    "store": store.measure,
    "zfp": zfp.measure,
    "monorepo": monorepo.measure,
    "large": large.measure,
    "install": install.measure,
    "warm-cache": warm_cache.measure,
    "rocrand-hip": partial(rocrand.measure, rocrand.HIP),
    "rocrand-nvcc": partial(rocrand.measure, rocrand.NVCC),
    "shards": shards.measure,
}
_SAVED = ROOT / "benchmarks/results.json"


def main() -> None:
    parser = argparse.ArgumentParser("nox -s bench --", description=__doc__)
    parser.add_argument("--only", action="append", choices=_SUITES, help="may be repeated")
    parser.add_argument("--runs", type=int, help="how often everything is measured")
    parser.add_argument("--save", action="store_true", help="put the figures in the docs")
    options = parser.parse_args()
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be 1 or more")

    scratch = Scratch(ROOT / "build/bench")
    results = Results({})
    for name in options.only or _SUITES:
        print(f"{name} (load {os.getloadavg()[0]:.1f})", file=sys.stderr)
        series = _SUITES[name](scratch, options.runs)
        results.suites[name] = SuiteResult(_commit(), _machine(), _versions(), series)
        write_results(scratch.folder / "results.json", results)
        if options.save:
            saved = Results(read_results(_SAVED).suites | results.suites)
            write_results(_SAVED, saved)
            update_doc(ROOT / "docs/benchmarks.md", saved)
    print(table(results), end="")


def _commit() -> str:
    argv = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    resources = find_resources()
    return (
        f"{resources.cores} cores of {model[1] if model else platform.machine()}, "
        f"{resources.memory / 2**30:.0f} GiB, {platform.freedesktop_os_release()['PRETTY_NAME']}"
    )


def _versions() -> dict[str, str]:
    tools = ("invoke", "uv", "pip", "conan", "cmake", "ninja")
    return {"Python": platform.python_version()} | {name: version(name) for name in tools}


if __name__ == "__main__":
    try:
        main()
    except GpuyardError as error:
        sys.exit(f"error: {error.message}\n  hint: {error.hint}")
