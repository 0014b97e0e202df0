"""Fill the templates of generated files."""

from functools import cache
from pathlib import Path

import jinja2


def cmake_literal(value: object) -> str:
    """Quote one CMake argument in which nothing is expanded. A sequence becomes a CMake list."""
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    text = ";".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    fence = ""
    while f"]{fence}]" in f"{text}]":
        fence += "="
    # CMake drops a newline that directly follows the opening bracket.
    return f"[{fence}[" + "\n" * text.startswith("\n") + f"{text}]{fence}]"


def render(template: Path, **values: object) -> str:
    """Render a template, which may quote with the filter `cmake`."""
    return _environment(template.parent).get_template(template.name).render(values)


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cmake"] = cmake_literal
    return environment
