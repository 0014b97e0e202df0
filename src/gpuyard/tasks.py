"""The Invoke tasks. `from gpuyard.tasks import namespace` is all that a tasks.py needs."""

from gpuyard.cli.table import namespace

__all__ = ["namespace"]
