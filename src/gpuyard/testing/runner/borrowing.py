"""Take torch and the vendor's wheels from a Python that has them, since they are too large to copy.

A bundle of wheels carries `packaging` for this file alone.
"""

import csv
import runpy
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement

from gpuyard.errors import RunError
from gpuyard.events import Reporter
from gpuyard.testing.runner.environments import canonical, distributions
from gpuyard.testing.runner.plan import Plan, Suite, WheelEnvironment, package_of

_RUNNING = f"3.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}"


def requirements_of(
    distribution: Distribution, extras: Iterable[str], markers: Mapping[str, str]
) -> Iterator[Requirement]:
    """Yield those that apply. `markers` describe another Python than this one."""
    for requirement in map(Requirement, distribution.requires or ()):
        marker = requirement.marker
        if not marker or any(marker.evaluate({**markers, "extra": it}) for it in ["", *extras]):
            requirement.marker = None
            yield requirement


def closure(
    requirements: Iterable[Requirement],
    installed: Mapping[str, Distribution],
    markers: Mapping[str, str],
) -> list[Requirement]:
    """List the requirements, and those of each that is installed, and so on."""
    found = list(dict.fromkeys(requirements))
    for requirement in found:
        if distribution := installed.get(canonical(requirement.name)):
            more = requirements_of(distribution, requirement.extras, markers)
            found += [it for it in dict.fromkeys(more) if it not in found]
    return found


def top_entries(borrowed: Iterable[Distribution]) -> list[str]:
    """List the files and folders that these have directly in site-packages."""
    entries = set()
    for distribution in borrowed:
        site = Path(str(distribution.locate_file("")))
        rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
        if not (names := {row[0].partition("/")[0] for row in rows if row}):
            # Debian and conda may leave RECORD out.
            tops = (distribution.read_text("top_level.txt") or distribution.name).split()
            patterns = [f"{top}{end}" for top in tops for end in ("", ".*", "-[0-9]*")]
            names = {path.name for pattern in patterns for path in site.glob(pattern)}
        entries |= {site / name for name in names - {"", "..", "__pycache__"}}
    return sorted(str(entry) for entry in entries if entry.exists())


def fit_to_machine(plan: Plan, path: Iterable[str], reporter: Reporter, *, install: bool) -> Plan:
    """Keep the suites whose wheels this Python can run. With `install`, all must run."""
    installed = {} if install else distributions(path)
    fitted: list[Suite] = []
    misfits: dict[str, str] = {}
    for suite in plan["suites"]:
        environment = suite["environment"]
        if install:
            fitted.append({**suite, "environment": _installing(environment)})
        elif reason := _misfit(environment, installed):
            misfits[suite["name"]] = reason
        else:
            fitted.append({**suite, "environment": _borrowing(environment, installed)})
    served = {package_of(suite["name"]) for suite in fitted}
    if lost := [f"{name} {why}" for name, why in misfits.items() if package_of(name) not in served]:
        raise RunError(
            "\n  ".join([f"the wheels do not fit {sys.executable}:", *lost]),
            "run the bundle with another Python, or with --install if pip reaches an index; "
            "or make it with this machine's --python, --torch and toolkit",
        )
    for name, reason in misfits.items():
        reporter.warn(f"{name} is not tested: it {reason}")
    return {**plan, "suites": fitted}


def _misfit(environment: WheelEnvironment, installed: Mapping[str, Distribution]) -> str:
    if environment["python"] != _RUNNING:
        return f"needs Python {environment['python']}, and this is {_RUNNING}"
    unmet = []
    for requirement in map(Requirement, environment["takes"]):
        if not (found := installed.get(canonical(requirement.name))):
            unmet.append(f"{requirement}, which is not installed")
        elif not requirement.specifier.contains(found.version, prereleases=True):
            unmet.append(f"{requirement}, not {found.version}")
    for toolkit, major in () if unmet else environment["torch_toolkit"].items():
        file = installed["torch"].locate_file("torch/version.py")
        if str(runpy.run_path(str(file)).get(toolkit)).partition(".")[0] != major:
            unmet.append(f"a torch that was built for {toolkit} {major}")
    return f"needs {'; '.join(unmet)}" if unmet else ""


def _borrowing(
    environment: WheelEnvironment, installed: Mapping[str, Distribution]
) -> WheelEnvironment:
    needed = closure(map(Requirement, environment["takes"]), installed, {})
    names = {canonical(it.name) for it in needed} - _carried(environment)
    links = top_entries(installed[name] for name in names if name in installed)
    return {**environment, "interpreter": sys.executable, "links": [*environment["links"], *links]}


def _carried(environment: WheelEnvironment) -> set[str]:
    layers = map(Path, [environment["wheel"], *environment["layers"]])
    return set(distributions(it for layer in layers for it in layer.glob("lib/*/site-packages")))


def _installing(environment: WheelEnvironment) -> WheelEnvironment:
    name = environment["python"]
    places = [sys.executable] if name == _RUNNING else [environment["interpreter"], f"python{name}"]
    if not (python := next(filter(None, map(shutil.which, places)), None)):
        raise RunError(
            f"the bundle has wheels for Python {name}, which this machine lacks",
            f"put python{name} on PATH, or run `gpuyard fetch-sdks --only python --version {name}`",
        )
    wanted = [*environment["takes"], *environment["built_with"]]
    return {**environment, "interpreter": python, "install": wanted}
