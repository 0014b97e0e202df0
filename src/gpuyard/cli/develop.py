"""The `develop` command."""

from gpuyard.cli.cells import one_cell
from gpuyard.cli.request import build_request
from gpuyard.flags import Arguments
from gpuyard.shipping import editable
from gpuyard.toolchain.python import active_environment


def develop(args: Arguments) -> None:
    built, names = editable.develop(build_request(args, one_cell))
    if built.cache:
        print(f"cache: {built.cache}")
    print(f"installed in {active_environment()}: {', '.join(names)}")
