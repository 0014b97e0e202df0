"""The table of commands."""

from invoke import Collection, Task

from gpuyard.cli import (
    adopting,
    auditing,
    building,
    includes,
    locking,
    pipelines,
    publishing,
    reporting,
    sdks,
    testing,
    toolchains,
)

__all__ = ["namespace"]

_MODULES = (
    adopting,
    auditing,
    building,
    includes,
    locking,
    pipelines,
    publishing,
    reporting,
    sdks,
    testing,
    toolchains,
)

namespace = Collection(
    *(value for module in _MODULES for value in vars(module).values() if isinstance(value, Task))
)
