"""Generate the JSON Schema of gpuyard.toml."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from gpuyard.model.config import Config

# Apart from the structs, which every command has to load.
DESCRIPTIONS = Path(__file__).with_name("descriptions.toml")
_LINK = re.compile(r"\[([^][]+)\]\([^)]+\)")


def described_tables(struct: type) -> dict[str, Any]:
    """Return the schemas of a struct and of those in it, by name, with each key described."""
    descriptions = tomllib.loads(DESCRIPTIONS.read_text(encoding="utf-8"))
    tables: dict[str, Any] = msgspec.json.schema(struct)["$defs"]
    for name, table in tables.items():
        for key, shape in table["properties"].items():
            _drop_null(shape)
            # A table takes the descriptions of the table that it extends.
            for source in (name, descriptions["extends"].get(name)):
                if text := descriptions.get(source, {}).get(key):
                    shape.setdefault("description", text)
    return tables


def config_schema() -> dict[str, Any]:
    tables = described_tables(Config)
    for shape in (shape for table in tables.values() for shape in table["properties"].values()):
        if "description" in shape:  # its links lead into the manual, which is not installed
            shape["description"] = _LINK.sub(r"\1", shape["description"])
    top = tables.pop(Config.__name__) | {"title": "gpuyard.toml"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": tables}


def _drop_null(shape: dict[str, Any]) -> None:
    """Remove null from a key's type, since TOML has none."""
    if shape.get("default", "") is None:
        del shape["default"]
        shape["anyOf"].remove({"type": "null"})
        if len(shape["anyOf"]) == 1:
            shape.update(shape.pop("anyOf")[0])
