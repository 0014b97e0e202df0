"""The `schema` command."""

from gpuyard.cli.terminal import show_json
from gpuyard.editors.schema import config_schema


def schema() -> None:
    """Print the JSON Schema of gpuyard.toml."""

    show_json(config_schema())
