"""Write a plan's tests as a CTestTestfile.cmake. This undoes `ctest --show-only=json-v1`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpuyard.testing.runner.plan import CTest, Hook

TEST_FILE = "CTestTestfile.cmake"
CUSTOM_FILE = "CTestCustom.cmake"
_DASHBOARD_ONLY = ("MEASUREMENT", "ATTACHED_FILES", "ATTACHED_FILES_ON_FAIL")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "$": r"\$", "\r": r"\r", "\n": r"\n"})


def quote(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def write_test_file(folder: Path, tests: Sequence[CTest]) -> None:
    lines = []
    for test in tests:
        name = quote(test["name"])
        pairs = [
            f"{quote(key)} {quote(_text(key, value))}"
            for key, value in test["properties"].items()
            if key not in _DASHBOARD_ONLY
        ]
        lines.append(f"add_test({name} {' '.join(map(quote, test['command']))})\n")
        lines.append(f"set_tests_properties({name} PROPERTIES {' '.join(pairs)})\n")
    (folder / TEST_FILE).write_bytes(os.fsencode("".join(lines)))


def write_custom_file(folder: Path, hooks: Sequence[Hook]) -> None:
    lines = []
    for hook in hooks:
        command = f'/usr/bin/env -C "{hook["folder"]}" {hook["command"]}'
        lines.append(f"list(APPEND {hook['variable']} {quote(command)})\n")
    (folder / CUSTOM_FILE).write_bytes(os.fsencode("".join(lines)))


def _text(key: str, value: Any) -> str:
    if key == "RESOURCE_GROUPS":
        return _list(
            ",".join(f"{need['.type']}:{need['slots']}" for need in group["requirements"])
            for group in value
        )
    if key == "TIMEOUT_AFTER_MATCH":
        return _list([str(value["timeout"]), *value["regex"]])
    return _list(value) if isinstance(value, list) else str(value)


def _list(items: Iterable[str]) -> str:
    return ";".join(item.replace(";", r"\;") for item in items)
