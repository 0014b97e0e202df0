"""Read and write the Makefile rules in which compilers list headers."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def parse(text: str) -> list[str]:
    """List the prerequisites of every rule, each once."""
    text = text.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$")
    words = [word for line in text.split("\n") for word in line.partition(": ")[2].split(" ")]
    return [word.replace("\0", " ") for word in dict.fromkeys(words) if word]


def read(path: str) -> list[str]:
    with open(path, "rb") as file:
        return parse(os.fsdecode(file.read()))


def write(path: str, target: str, prerequisites: list[str]) -> None:
    """`target` is written as it is, like the value of -MT; but for Ninja's sake, not its spaces."""
    names = [target.replace("\\ ", " "), *dict.fromkeys(prerequisites)]
    first, *rest = (n.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ") for n in names)
    with open(path, "wb") as file:
        file.write(os.fsencode(" \\\n ".join([f"{first}:", *rest]) + "\n"))


def respell(path: str, target: str, spell: "Callable[[str], str]") -> None:
    write(path, target, [spell(name) for name in read(path)])
