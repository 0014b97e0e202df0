"""Check that the dependencies of one of gpuyard's extras are installed."""

import shlex
import sys
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, requires, version

from packaging.requirements import Requirement

from gpuyard.errors import GpuyardError, ToolchainError


def require_extra(extra: str, purpose: str, kind: type[GpuyardError] = ToolchainError) -> None:
    """Raise an error that says how to install the extra, unless it is there."""
    if missing := [str(each) for each in _requirements(extra) if not _is_installed(each)]:
        # Never `pip install gpuyard[extra]`: that name on PyPI is not ours.
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        raise kind(f'{purpose} needs gpuyard\'s extra "{extra}"', f"install it: {command}")


def _requirements(extra: str) -> Iterator[Requirement]:
    """Yield those that only this extra brings, without their markers."""
    for requirement in map(Requirement, requires("gpuyard") or ()):
        marker, requirement.marker = requirement.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            yield requirement


def _is_installed(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(version(requirement.name), prereleases=True)
    except PackageNotFoundError:
        return False
