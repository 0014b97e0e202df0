"""Read the commands of a CMake file, without running them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<comment> \#\[(?P<fence>=*)\[ .*? (?:\](?P=fence)\]|\Z) | \#[^\n]* )
    | \[(?P<bars>=*)\[ \n? (?P<bracket>.*?) (?:\](?P=bars)\]|\Z)
    | "(?P<quoted> (?:[^"\\]|\\.?)*+ ) (?:"|\Z)
    | (?P<word> (?:[^\s()\#"\\]|\\.?)++ )
    | (?P<parenthesis> [()] )
    """,
    re.VERBOSE | re.DOTALL,
)
BLOCKS = ("if", "foreach", "while", "function", "macro")


class Invocation(NamedTuple):
    name: str  # in lower case
    arguments: tuple[str, ...]
    conditional: bool = False  # inside a block that may never run

    @property
    def first(self) -> str:
        return self.arguments[0] if self.arguments else ""


def read_commands(text: str) -> Iterator[Invocation]:
    """Yield each command. Malformed text is skipped: CMake itself will report it."""
    name = ""
    arguments: list[str] = []
    depth = blocks = 0
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            continue
        if token["parenthesis"] == "(":
            arguments += ["("] * (depth > 0)  # so that a grouped condition is not misread
            depth += 1
        elif token["parenthesis"]:
            if depth == 1:
                yield Invocation(name, tuple(arguments), blocks > 0)
                closes = name.startswith("end") and name[3:] in BLOCKS
                blocks = max(blocks + (name in BLOCKS) - closes, 0)
                name, arguments = "", []
            depth = max(depth - 1, 0)
        elif depth == 0:
            name = (token["word"] or "").lower()
        elif token["bracket"] is not None:
            arguments.append(token["bracket"])
        else:
            arguments.append(re.sub(r"\\([^\w;])", r"\1", token["word"] or token["quoted"]))
