"""Running CTest tests without CTest, with the meaning that it gives to their properties."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from gpuyard.errors import RunError
from gpuyard.testing.runner.plan import CTest
from gpuyard.testing.runner.results import CaseResult, Status
from gpuyard.testing.runner.sanitizer import Sanitizer
from gpuyard.testing.runner.slots import (
    LoggedChild,
    Slot,
    describe_exit,
    describe_timeout,
    system_loader,
)

_FIXTURE_ROLES = ("FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP")
_SEPARATORS = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}


def _listed(test: CTest, key: str) -> list[str]:
    return list(test["properties"].get(key, ()))


def chains(tests: Sequence[CTest]) -> list[list[CTest]]:
    """Split tests into runs that may go on side by side. Tests that are tied share one."""
    groups: list[set[int]] = []
    group_of: dict[tuple[str, str], set[int]] = {}
    for index, test in enumerate(tests):
        ties = [("test", name) for name in [test["name"], *_listed(test, "DEPENDS")]]
        ties += [("lock", name) for name in _listed(test, "RESOURCE_LOCK")]
        ties += [("fixture", name) for role in _FIXTURE_ROLES for name in _listed(test, role)]
        group = {index}
        groups.append(group)
        for tie in ties:
            if (other := group_of.setdefault(tie, group)) is not group:
                group |= other
                other.clear()
                group_of = {key: value or group for key, value in group_of.items()}
    return [_in_order([tests[index] for index in sorted(group)]) for group in groups if group]


def _in_order(tests: Sequence[CTest]) -> list[CTest]:
    """CTest has already turned fixtures into DEPENDS."""
    after = {
        index: [other for other, earlier in enumerate(tests) if earlier["name"] in wanted]
        for index, wanted in enumerate(_listed(test, "DEPENDS") for test in tests)
    }
    try:
        return [tests[index] for index in TopologicalSorter(after).static_order()]
    except CycleError as error:
        cycle = " -> ".join(tests[index]["name"] for index in error.args[1])
        raise RunError(f"tests depend on each other: {cycle}", "remove one DEPENDS") from None


def is_serial(chain: Sequence[CTest]) -> bool:
    return any(test["properties"].get("RUN_SERIAL") for test in chain)


def run_chain(
    slot: Slot, suite: str, chain: Sequence[CTest], env: Mapping[str, str]
) -> Iterator[CaseResult]:
    unmet: dict[str, CaseResult] = {}  # by fixture, the setup test that did not pass
    for test in chain:
        gpu = bool(slot.device or slot.no_gpu) and "host" not in _listed(test, "LABELS")
        setups = [unmet[name] for name in _listed(test, "FIXTURES_REQUIRED") if name in unmet]
        started = time.monotonic()
        status: Status
        if test["properties"].get("DISABLED"):
            yield CaseResult(suite, test["name"], "skipped", reason="disabled")
            continue
        if gpu and slot.no_gpu:
            status, reason, output = "skipped", slot.no_gpu, ""
        elif setups:
            status, output = setups[0].status, ""
            reason = f"its fixture {setups[0].name} {status}"
        else:
            status, reason, output = _run(slot, test, env, slot.sanitizer if gpu else None)
        seconds = time.monotonic() - started
        result = CaseResult(suite, test["name"], status, gpu, reason, output, seconds, slot.device)
        if status != "passed":
            unmet |= dict.fromkeys(_listed(test, "FIXTURES_SETUP"), result)
        yield result


def _run(
    slot: Slot, test: CTest, base: Mapping[str, str], sanitizer: Sanitizer | None
) -> tuple[Status, str, str]:
    properties = test["properties"]
    env = _environment(test, base)
    folder = properties.get("WORKING_DIRECTORY", str(slot.scratch))
    name, *arguments = test["command"] or [""]
    # A tool of the build machine, such as a shell, may lie elsewhere on this one.
    program = shutil.which(name) or shutil.which(Path(name).name, path=env.get("PATH"))
    if not program:
        return "failed", f"its program {name or 'was not built, or'} cannot be found", ""
    for file in _listed(test, "REQUIRED_FILES"):
        if not Path(folder, file).exists():
            return "failed", f"its required file {file} is missing", ""
    limit = slot.timeout or properties.get("TIMEOUT", 0) * (sanitizer.slowdown if sanitizer else 1)
    limit = limit or slot.default_timeout
    loader = (slot.sdk_loader(env) or system_loader()) if test["sdk_loader"] else []
    command = [*(sanitizer.command if sanitizer else ()), *loader, program, *arguments]
    with ExitStack() as stack:
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            child = LoggedChild(slot, command, folder, env, stack)
        except OSError as error:
            return "failed", f"{program} cannot be started: {error.strerror}", ""
        in_time, output = child.wait(limit), child.end()
    if not in_time:
        return "failed", describe_timeout(limit), output
    if sanitizer:
        if found := sanitizer.first_finding(output):
            return "failed", found, output
        if sanitizer.lost_exit_code in output:
            return _run(slot, test, base, None)
        output = re.sub(sanitizer.own_lines, "", output, flags=re.MULTILINE)
    try:
        return *_judge(test, child.process.returncode, output), output
    except re.error as error:
        return "failed", f"its regular expression {error.pattern!r} is invalid: {error}", output


def _judge(test: CTest, code: int, output: str) -> tuple[Status, str]:
    def matching(key: str) -> str | None:
        patterns = _listed(test, f"{key}_REGULAR_EXPRESSION")
        return next((text for text in patterns if re.search(text, output, re.DOTALL)), None)

    if code < 0:
        return "failed", describe_exit(code)
    if code == test["properties"].get("SKIP_RETURN_CODE") or matching("SKIP") is not None:
        last_line = output.strip().rpartition("\n")[2]
        return "skipped", last_line or "the test skipped itself"
    fault = describe_exit(code) if code else ""
    if wanted := _listed(test, "PASS_REGULAR_EXPRESSION"):
        fault = f"its output lacks {' or '.join(wanted)}" if matching("PASS") is None else ""
    if (pattern := matching("FAIL")) is not None:
        fault = f"its output matches {pattern}"
    if test["properties"].get("WILL_FAIL"):
        fault = "" if fault else "it passed, and WILL_FAIL is set"
    return ("failed" if fault else "passed"), fault


def _environment(test: CTest, base: Mapping[str, str]) -> dict[str, str]:
    start = dict(base)
    start.update(setting.partition("=")[::2] for setting in _listed(test, "ENVIRONMENT"))
    env = dict(start)
    for change in _listed(test, "ENVIRONMENT_MODIFICATION"):
        name, _, rest = change.partition("=")
        operation, _, value = rest.partition(":")
        kind, _, side = operation.rpartition("_")
        old = env.pop(name, "")
        if kind in _SEPARATORS:
            parts = [old, value] if side == "append" else [value, old]
            env[name] = _SEPARATORS[kind].join(filter(None, parts))
        elif operation == "set":
            env[name] = value
        elif operation == "reset" and name in start:
            env[name] = start[name]
    return env
