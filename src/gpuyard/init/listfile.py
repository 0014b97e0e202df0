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
_BLOCKS = ("if", "foreach", "while", "function", "macro")
_MAX_GUARDS = 8  # keeps endless nesting quick to read


class Invocation(NamedTuple):
    name: str  # in lower case
    arguments: tuple[str, ...]
    conditional: bool = False  # inside a block that may never run
    guards: tuple[str, ...] = ()  # the conditions of the nearest blocks around it

    @property
    def first(self) -> str:
        return self.arguments[0] if self.arguments else ""


def read_commands(text: str) -> Iterator[Invocation]:
    """Yield each command. Malformed text is skipped: CMake itself will report it."""
    guards: list[str] = []
    for name, arguments in _calls(text):
        yield Invocation(name, arguments, bool(guards), tuple(guards[-_MAX_GUARDS:]))
        if name in _BLOCKS:
            guards.append(" ".join(arguments) if name == "if" else "")
        elif guards and name == "elseif":
            guards[-1] = " ".join(arguments)
        elif guards and name == "else":
            guards[-1] = f"NOT {guards[-1]}".removeprefix("NOT NOT ")
        elif guards and name.startswith("end") and name[3:] in _BLOCKS:
            guards.pop()


def _calls(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    name = ""
    arguments: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            continue
        if token["parenthesis"] == "(":
            arguments += ["("] * (depth > 0)  # so that a grouped condition is not misread
            depth += 1
        elif token["parenthesis"]:
            if depth == 1:
                yield name, tuple(arguments)
                name, arguments = "", []
            depth = max(depth - 1, 0)
        elif depth == 0:
            name = (token["word"] or "").lower()
        elif token["bracket"] is not None:
            arguments.append(token["bracket"])
        else:
            arguments.append(re.sub(r"\\([^\w;])", r"\1", token["word"] or token["quoted"]))
