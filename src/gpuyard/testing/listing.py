"""Ask CTest which tests a folder has."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gpuyard import process
from gpuyard.errors import RunError
from gpuyard.offline import network_closer
from gpuyard.testing.runner.ctest_file import CUSTOM_FILE, TEST_FILE, quote
from gpuyard.testing.runner.plan import CTest, Hook
from gpuyard.toolchain.programs import cmake_program

_SCRIPT = Path(__file__).with_name("listing.cmake")
_CMAKES_OWN_TIMEOUT = 1500


def list_ctests(
    folder: Path, build_type: str, env: Mapping[str, str], *, offline: bool = False
) -> tuple[list[CTest], list[Hook]]:
    """List the tests, and the commands that CTestCustom.cmake puts before and after them."""
    if not (folder / TEST_FILE).is_file():
        return [], []
    closer = network_closer() if offline else None  # scripts and programs discover tests
    # From a folder of our own: CTest leaves logs even when it only lists.
    with process.temporary_directory() as top:
        _write_call(top / CUSTOM_FILE, "read_custom", folder)
        tests = _show(top, "read_tests", folder, build_type, env, closer)
        # CTest shows no command if it cannot find the program, which a fixture may yet build.
        written = tests
        if not all("command" in test for test in tests):
            written = _show(top, "read_commands", folder, build_type, env, closer)
        defaults = _exported(top), _default_timeout(folder)
        hooks = [
            Hook(variable=variable, command=command, folder=str(folder))
            for variable in ("CTEST_CUSTOM_PRE_TEST", "CTEST_CUSTOM_POST_TEST")
            for command in filter(None, os.fsdecode((top / variable).read_bytes()).split(";"))
        ]
    return [_test(*pair, folder, *defaults) for pair in zip(tests, written, strict=True)], hooks


def _write_call(file: Path, macro: str, folder: Path) -> None:
    lines = [
        f"set(_gpuyard_top {quote(str(file.parent))})",
        f"set(_folder {quote(str(folder))})",
        f"include({quote(str(_SCRIPT))})",
        f"_gpuyard_{macro}()",
    ]
    file.write_bytes(os.fsencode("\n".join(lines)))


def _show(
    top: Path,
    macro: str,
    folder: Path,
    config: str,
    env: Mapping[str, str],
    closer: Callable[[], None] | None,
) -> list[Any]:
    _write_call(top / TEST_FILE, macro, folder)
    command = [str(cmake_program("ctest")), "--show-only=json-v1", "--build-config", config]
    done = process.run(command, cwd=top, env=env, before_exec=closer)
    # Scripts that discover tests may print before the document starts.
    document = done.stdout[done.stdout.rfind("\n{\n") + 1 :]
    if done.returncode or not document.startswith("{"):
        raise RunError(
            f"ctest cannot list the tests in {folder}:\n{done.stderr.strip()}",
            "run `ctest --show-only` there, and check the free space in TMPDIR"
            + ("; the network is off (--offline)" if closer else ""),
        )
    return list(json.loads(document)["tests"])


def _exported(top: Path) -> list[str]:
    """List the variables that the test files set with set(ENV{...}), which every test inherits."""
    before, after = ((top / name).read_bytes().split(b"\0") for name in ("before", "after"))
    return sorted(map(os.fsdecode, set(after) - set(before)))


def _default_timeout(folder: Path) -> float | None:
    """Read the project's DART_TESTING_TIMEOUT, if it chose one."""
    file = folder / "DartConfiguration.tcl"
    found = re.search(rb"^TimeOut: *(\d+)", file.read_bytes() if file.exists() else b"", re.M)
    return float(found[1]) if found and int(found[1]) != _CMAKES_OWN_TIMEOUT else None


def _test(
    shown: Any, written: Any, folder: Path, exported: list[str], timeout: float | None
) -> CTest:
    properties = {entry["name"]: entry["value"] for entry in shown.get("properties", [])}
    properties["WORKING_DIRECTORY"] = str(folder / properties.get("WORKING_DIRECTORY", ""))
    if exported:
        properties["ENVIRONMENT"] = [*exported, *properties.get("ENVIRONMENT", ())]
    if timeout is not None:
        properties.setdefault("TIMEOUT", timeout)
    return CTest(
        name=shown["name"],
        command=shown.get("command") or written["command"][1:],
        properties=properties,
        machine_tool="command" in shown,
    )
