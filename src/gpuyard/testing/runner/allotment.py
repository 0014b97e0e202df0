"""Keep a CTest test on the GPUs that it was allotted, however it picks among them.

A test takes CTest's IDs in one of two ways. It passes them to the runtime, which counts the GPUs
that it sees from 0. Or it puts them into the visibility variable, where they are the machine's.
"""

import mmap
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_PREFIX = "CTEST_RESOURCE_GROUP_"
_SCRIPT_SUFFIXES = (".sh", ".bash", ".cmake", ".py")
_HIDES_ALL = ("", "-1")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_EXPANSION = re.compile(r"\$(?:ENV)?\{?\w+")


def confine(
    command: Sequence[str], env: dict[str, str], selections: Sequence[Mapping[str, str]], asks: bool
) -> tuple[list[str], int]:
    """Edit `env`, and return the command and its first GPU. `asks`: it has RESOURCE_GROUPS."""
    names = [f"{_PREFIX}{group}_GPUS" for group in range(int(env[f"{_PREFIX}COUNT"]))]
    groups = {name: [int(n) for n in re.findall(r"id:(\d+)", env[name])] for name in names}
    gpus = [gpu for group in groups.values() for gpu in group]
    [(variable, inherited)] = selections[0].items()
    own = [selections[gpu][variable] for gpu in gpus]
    # Any other value comes from the test's ENVIRONMENT.
    value = env.get(variable, inherited)
    env[variable] = ",".join(own) if value == inherited else _translate(variable, value, own)
    scripts = list(_scripts(command))
    _refuse_other_gpus(variable, [*scripts, *(word for word in command if " " in word)], own)
    if asks:
        ids = iter(own if _names_gpus(variable, command, scripts) else range(len(own)))
        for name, group in groups.items():
            env[name] = ";".join(f"id:{next(ids)},slots:1" for _ in group)
    else:
        for name in [name for name in env if name.startswith(_PREFIX)]:
            del env[name]
    words = [
        f"{variable}={_translate(variable, found[1], own)}"
        if (found := re.fullmatch(rf"{variable}=([\d,]+)", word))
        else word
        for word in command
    ]
    return words, gpus[0]


def _translate(variable: str, value: str, own: Sequence[str]) -> str:
    """Take the numbers that a test chose as positions among its own GPUs."""
    if value in _HIDES_ALL:
        return value
    known = {name: name for name in own} | {str(place): name for place, name in enumerate(own)}
    if not known.keys() >= set(value.split(",")):
        raise _outside(variable, value, own)
    return ",".join(known[entry] for entry in value.split(","))


def _refuse_other_gpus(variable: str, scripts: Sequence[str], own: Sequence[str]) -> None:
    assignment = re.compile(rf"""{variable}(?:["']?\]? ?= ?|\}} +)["']?(\d[\d,]*)""")
    for value in (value.rstrip(",") for text in scripts for value in assignment.findall(text)):
        if not set(value.split(",")) <= set(own):
            raise _outside(variable, value, own)


def _outside(variable: str, value: str, own: Sequence[str]) -> ValueError:
    return ValueError(
        f"it sets {variable}={value}, and was given {','.join(own)}; "
        "leave that variable alone, and ask for GPUs with RESOURCE_GROUPS"
    )


def _names_gpus(variable: str, command: Sequence[str], scripts: Sequence[str]) -> bool:
    """Check whether the IDs may end up in the visibility variable.

    In doubt they may: the machine's ID is at worst an invalid device to the runtime, while a
    position in that variable is somebody else's GPU.
    """
    readers = [text for text in [*command, *scripts] if _PREFIX in text]
    if any("_VISIBLE_DEVICES" in _EXPANSION.sub("", text) for text in readers):
        return True
    if any(_holds(word, _PREFIX, variable) for word in command if _head(word) == b"\x7fELF"):
        return True
    return bool(scripts) and not readers


def _scripts(command: Sequence[str]) -> Iterator[str]:
    """Yield the text of each script that the command names, less its comments."""
    for word in dict.fromkeys([*command, *" ".join(command).split()]):
        if (head := _head(word)) and (head.startswith(b"#!") or word.endswith(_SCRIPT_SUFFIXES)):
            yield _COMMENT.sub("", Path(word).read_text(errors="replace"))


def _head(word: str) -> bytes:
    if not (os.path.isfile(word) and os.access(word, os.R_OK)):  # noqa: PTH113 - any word will do
        return b""
    with Path(word).open("rb") as file:
        return file.read(4)


def _holds(program: str, *texts: str) -> bool:
    with Path(program).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return all(data.find(text.encode()) >= 0 for text in texts)
