"""Generate the JSON Schema of gpuyard.toml."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from gpuyard.model.config import Config

# Apart from the structs, which every command has to load.
DESCRIPTIONS = Path(__file__).with_name("descriptions.toml")


def config_schema() -> dict[str, Any]:
    descriptions = tomllib.loads(DESCRIPTIONS.read_text(encoding="utf-8"))
    tables = msgspec.json.schema(Config)["$defs"]
    for name, table in tables.items():
        for key, shape in table["properties"].items():
            _drop_null(shape)
            # A table takes the descriptions of the table that it extends.
            for source in (name, descriptions["extends"].get(name)):
                if text := descriptions.get(source, {}).get(key):
                    shape.setdefault("description", text)
    top = tables.pop(Config.__name__) | {"title": "gpuyard.toml"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": tables}


def _drop_null(shape: dict[str, Any]) -> None:
    """Remove null from a key's type, since TOML has none."""
    if shape.get("default", "") is None:
        del shape["default"]
        shape["anyOf"].remove({"type": "null"})
        if len(shape["anyOf"]) == 1:
            shape.update(shape.pop("anyOf")[0])
