"""The `schema` command."""

from gpuyard.cli.terminal import show_json
from gpuyard.editors.schema import config_schema
from gpuyard.flags import Arguments


def schema(args: Arguments) -> None:
    show_json(config_schema())
