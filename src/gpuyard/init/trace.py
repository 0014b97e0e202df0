"""Follow a CMake project's control flow, as far as its own files decide it.

Nothing is run. Variables, includes, subdirectories, loops and the project's own functions are
followed. An unknown value stays as `${NAME}`, and every branch that it may choose is taken.
"""

import os
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.init.listfile import BLOCKS, Invocation

LISTS = "CMakeLists.txt"
TRUE, FALSE = {"ON", "TRUE", "YES", "Y", "1"}, {"OFF", "FALSE", "NO", "N", "0", ""}
# Loops and recursion are cut off here, in commands, nested blocks and characters of a value.
_MAX_STEPS, _MAX_DEPTH, _MAX_VALUE = 200_000, 80, 5_000
_REFERENCE = re.compile(r"\$\{([\w./+-]+)\}")
_SET_BY_CMAKE = re.compile(r"^(CMAKE|PROJECT)_|FOUND$|VERSION")

_Block = list[tuple[Invocation, "_Block"]]
_Variables = ChainMap[str, str]


@dataclass
class Trace:
    """Commands with their arguments expanded, and calls replaced by the functions' bodies."""

    # Those that run or, if `conditional`, may run.
    run: list[Invocation] = field(default_factory=list)
    skipped: list[Invocation] = field(default_factory=list)
    # Likewise, the files that they are in.
    files: set[Path] = field(default_factory=set)
    skipped_files: set[Path] = field(default_factory=set)


def trace(top: Path, files: Mapping[Path, Sequence[Invocation]], given: Mapping[str, str]) -> Trace:
    """Trace the project in `top`, as configured with the cache variables `given`."""
    tracer = _Tracer(files)
    known = {"UNIX": "1", "LINUX": "1", "CMAKE_SYSTEM_NAME": "Linux", "PROJECT_IS_TOP_LEVEL": "1"}
    folders = dict.fromkeys(["CMAKE_SOURCE_DIR", "CMAKE_CURRENT_SOURCE_DIR"], str(top))
    tracer.file(top / LISTS, ChainMap({**known, **folders, **given}), True, 0)
    return tracer.result


class _Tracer:
    """`runs` is True, False or None (perhaps). Skipped code is traced too, for its options."""

    def __init__(self, files: Mapping[Path, Sequence[Invocation]]) -> None:
        self.result = Trace()
        self._files = files
        self._by_name = {path.name: path for path in files}
        self._functions: dict[str, tuple[Sequence[str], _Block]] = {}
        self._steps = 0

    def file(self, path: Path, variables: _Variables, runs: bool | None, depth: int) -> None:
        above = variables.get("CMAKE_CURRENT_LIST_DIR", "")
        variables["CMAKE_CURRENT_LIST_DIR"] = str(path.parent)
        (self.result.skipped_files if runs is False else self.result.files).add(path)
        if self._steps < _MAX_STEPS:
            self._steps += len(self._files.get(path, ()))
            self._block(_nest(self._files.get(path, ())), variables, runs, depth + 1)
        variables["CMAKE_CURRENT_LIST_DIR"] = above

    def _block(
        self, block: _Block, variables: _Variables, runs: bool | None, depth: int
    ) -> bool | None:
        """Trace a block, and say whether it ends in return()."""
        returns: bool | None = False
        taken: bool | None = False  # an earlier branch of the current if()
        for written, body in block:
            if self._steps > _MAX_STEPS or depth > _MAX_DEPTH:
                break
            runs = _all([runs, _not(returns)])
            name, words = written.name, _expand(written.arguments, variables)
            self._steps += 1 + len(words) // 4 + sum(map(len, words)) // 200
            if name not in self._functions:
                log = self.result.skipped if runs is False else self.result.run
                log.append(Invocation(name, words, not runs))
            if name in ("if", "elseif", "else", "while"):
                taken = False if name in ("if", "while") else taken
                holds = name == "else" or _holds(words, variables)
                left = self._branch(body, variables, runs, _all([_not(taken), holds]), depth)
                taken, returns = _any([taken, holds]), _any([returns, left])
            elif name == "return":
                returns = True
            elif name == "foreach" and words:
                for item in _items(words[1:], variables):
                    variables[words[0]] = item
                    self._block(body, variables, runs, depth + 1)
            elif name in ("function", "macro") and words:
                self._functions[words[0].lower()] = words[1:], body
            elif name in self._functions:
                parameters, called = self._functions[name]
                variables.update(zip(parameters, words, strict=False))
                variables.update({f"ARGV{index}": word for index, word in enumerate(words)})
                variables["ARGN"] = ";".join(words[len(parameters) :])
                self._block(called, variables, runs, depth + 1)
            elif name in ("include", "add_subdirectory") and words:
                self._enter(name, words[0], variables, runs, depth)
            else:
                _assign(name, words, variables)
        return returns

    def _branch(
        self, body: _Block, variables: _Variables, runs: bool | None, holds: bool | None, depth: int
    ) -> bool | None:
        scope = variables if holds else variables.new_child()
        returns = self._block(body, scope, _all([runs, holds]), depth + 1)
        if holds is None:
            changed = [
                name for name, value in scope.maps[0].items() if variables.get(name) != value
            ]
            variables.update({name: _unknown(name) for name in changed})
        return _all([holds, returns])

    def _enter(
        self, command: str, place: str, variables: _Variables, runs: bool | None, depth: int
    ) -> None:
        path = Path(os.path.normpath(Path(variables["CMAKE_CURRENT_SOURCE_DIR"], place)))
        if command == "add_subdirectory":
            scope = variables.new_child({"CMAKE_CURRENT_SOURCE_DIR": str(path)})
            self.file(path / LISTS, scope, runs, depth)
        elif path in self._files:
            self.file(path, variables, runs, depth)
        elif module := self._by_name.get(path.name.removesuffix(".cmake") + ".cmake"):
            self.file(module, variables, runs if "${" not in place else _all([runs, None]), depth)


def _nest(commands: Sequence[Invocation]) -> _Block:
    """Put each block's commands below it. The branches of an if() are siblings."""
    stack: list[_Block] = [[]]
    for command in commands:
        is_branch = command.name in ("elseif", "else")
        is_end = command.name.startswith("end") and command.name[3:] in BLOCKS
        if (is_branch or is_end) and stack[1:]:
            stack.pop()
        if not is_end:
            body: _Block = []
            stack[-1].append((command, body))
            if is_branch or command.name in BLOCKS:
                stack.append(body)
    return stack[0]


def _unknown(name: str) -> str:
    return f"${{{name}}}"


def _expand(arguments: Sequence[str], variables: _Variables) -> tuple[str, ...]:
    words = []
    for word in arguments:
        if "${" not in word:
            words.append(word)
            continue
        for _ in range(2):  # as in ${${NAME}_DIR}
            word = _REFERENCE.sub(lambda found: variables.get(found[1], found[0]), word, count=50)
            word = word[:_MAX_VALUE]
        words += word.split(";")
    return tuple(words)


def _items(words: Sequence[str], variables: _Variables) -> Sequence[str]:
    match words:
        case ["IN", "LISTS", *names]:
            return _expand(list(map(_unknown, names)), variables)
        case ["RANGE", *_] | ["IN", "ZIP_LISTS", *_]:
            return [_unknown("index")]
    return words[2:] if words[:1] == ("IN",) else words


def _assign(command: str, words: Sequence[str], variables: _Variables) -> None:
    match command, words:
        case "set", [name, *rest] if "CACHE" in rest:
            if "FORCE" in rest or name not in variables:
                variables[name] = ";".join(rest[: rest.index("CACHE")])
        case "set", [name, *rest]:
            variables[name] = ";".join(word for word in rest if word != "PARENT_SCOPE")
        case "option", [name, _, *default]:
            variables.setdefault(name, "".join(default))
        case "list", ["APPEND", name, *items]:
            variables[name] = ";".join(filter(None, [variables.get(name), *items]))[:_MAX_VALUE]
        case "string", ["TOUPPER" | "TOLOWER" as case, text, name] if "${" not in text:
            variables[name] = text.upper() if case == "TOUPPER" else text.lower()
        case "project", [name, *_]:
            here = variables["CMAKE_CURRENT_SOURCE_DIR"]
            variables.update(PROJECT_NAME=name, PROJECT_SOURCE_DIR=here)
            variables[f"{name}_SOURCE_DIR"] = here
        case _ if command not in ("message", "mark_as_advanced", "set_property", "project"):
            # Any word may name a variable that the command sets.
            overwrites = command in ("string", "math", "unset")
            for word in filter(str.isidentifier, words):
                if overwrites or word not in variables:
                    variables[word] = _unknown(word)


def _holds(words: Sequence[str], variables: _Variables) -> bool | None:
    """Evaluate a condition; None if it is unknown."""
    if "(" in words or {"AND", "OR"} <= set(words) or len(words) > _MAX_DEPTH:
        return None
    for operator in ("AND", "OR"):
        if operator in words:
            split = words.index(operator)
            sides = [_holds(side, variables) for side in (words[:split], words[split + 1 :])]
            return _all(sides) if operator == "AND" else _any(sides)
    match words:
        case ["NOT", *rest]:
            return _not(_holds(rest, variables))
        case [word] if (value := _value(word, variables)) is not None:
            is_constant = word.upper() in TRUE
            return is_constant or (word in variables and value.upper() not in FALSE)
        case ["DEFINED", name] if _value(name, variables) is not None:
            return name in variables
        case [left, "STREQUAL", right] if left in variables:
            # A quoted word is no variable, so one that some command mentions is not unknown.
            other = variables.get(right, right).replace(_unknown(right), right)
            return None if "${" in variables[left] + other else variables[left] == other
    return None


def _value(word: str, variables: _Variables) -> str | None:
    value = variables.get(word, word)
    return None if "{" in value or (word not in variables and _SET_BY_CMAKE.search(word)) else value


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: Sequence[bool | None]) -> bool | None:
    return False if False in values else None if None in values else True


def _any(values: Sequence[bool | None]) -> bool | None:
    return True if True in values else None if None in values else False
