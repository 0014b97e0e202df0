"""Run a suite's tests with the real ctest, which alone judges them.

It gets a test file of ours: there, GPU tests ask for GPUs, and each test is named by its number,
since names need not be unique.
"""

import json
import os
import re
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gpuyard import process
from gpuyard.errors import RunError
from gpuyard.events import Reporter
from gpuyard.testing.runner import ctest_launcher
from gpuyard.testing.runner.ctest_file import write_custom_file, write_test_file
from gpuyard.testing.runner.instrumented import is_python, preloading
from gpuyard.testing.runner.plan import CTest, Suite
from gpuyard.testing.runner.results import CaseResult, Status
from gpuyard.testing.runner.settings import RunSettings, describe_exit, describe_timeout

_PROGRESS_SECONDS = 30
_KEPT_OUTPUT_BYTES = 1 << 20
_PROGRESS = re.compile(r" *(\d+/\d+) Test +#\d+: ")
_LAUNCHER = (
    f"import sys; sys.path.append({str(Path(__file__).parents[3])!a}); "
    f"from {ctest_launcher.__name__} import main; main()"
)


def run_ctests(suite: Suite, settings: RunSettings, reporter: Reporter) -> list[CaseResult]:
    chosen = [n for n, test in enumerate(suite["ctests"], 1) if settings.selects(test["name"])]
    if not chosen:
        return []
    with process.temporary_directory("gpuyard-ctest-") as folder:
        run = _CTestRun(suite, settings, folder)
        code, messages = run.execute(chosen, reporter)
        try:
            [report] = folder.glob("Testing/*/Test.xml")
            results = dict(run.read_results(report, all_passed=code == 0))
        except (ValueError, ElementTree.ParseError):
            results = {}
    failed = any(result.status == "failed" for result in results.values())
    if not results.keys() >= set(chosen) or (code and not failed):
        raise RunError(
            f"ctest {describe_exit(code)}, without results for {suite['name']}:\n{messages}",
            "see its message, and check the free space in TMPDIR",
        )
    return [results[number] for number in sorted(results)]


def _listed(test: CTest, key: str) -> list[Any]:
    return list(test["properties"].get(key, ()))


def _gpu_groups(test: CTest, whole: int = 1) -> list[dict[str, Any]]:
    """Ask for all slots of a GPU wherever the test asks for any; by default, for one slot.

    Other resources are dropped, as CTest ignores them when it is told of none.
    """
    counts = [
        sum(need[".type"] == "gpus" for need in group["requirements"])
        for group in _listed(test, "RESOURCE_GROUPS")
    ]
    need = {".type": "gpus", "slots": whole if any(counts) else 1}
    return [{"requirements": [need] * count} for count in [*filter(None, counts)] or [1]]


class _CTestRun:
    def __init__(self, suite: Suite, settings: RunSettings, folder: Path) -> None:
        self._suite = suite["name"]
        self._hooks = suite["hooks"]
        self._tests = dict(enumerate(suite["ctests"], 1))
        self._settings = settings
        self._folder = folder
        self._env = settings.env_for(settings.devices[0] if settings.devices else None)
        paths = filter(None, [self._env["LD_LIBRARY_PATH"], *suite["library_path"]])
        self._env["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
        self._skipped = self._find_skips()
        self._numbers: dict[str, list[str]] = {}
        for number, test in self._tests.items():
            self._numbers.setdefault(test["name"], []).append(str(number))

    def _needs_gpu(self, test: CTest) -> bool:
        is_gpu_build = bool(self._settings.devices or self._settings.no_gpu)
        return is_gpu_build and "host" not in _listed(test, "LABELS")

    def _find_skips(self) -> dict[int, str]:
        """Find the tests that lack GPUs, and those whose fixture is set up by such a test."""
        have = len(self._settings.devices)
        skipped = {}
        users: dict[str, list[int]] = {}
        for number, test in self._tests.items():
            if test["properties"].get("DISABLED"):
                continue
            wanted = sum(len(group["requirements"]) for group in _gpu_groups(test))
            if self._needs_gpu(test) and wanted > have:
                skipped[number] = self._settings.no_gpu or f"needs {wanted} GPUs, and has {have}"
            for fixture in _listed(test, "FIXTURES_REQUIRED"):
                users.setdefault(fixture, []).append(number)
        pending = list(skipped)
        while pending:
            setup = self._tests[pending.pop()]
            for fixture in _listed(setup, "FIXTURES_SETUP"):
                fresh = [user for user in users.pop(fixture, []) if user not in skipped]
                skipped |= dict.fromkeys(fresh, f"its fixture {setup['name']} was skipped")
                pending += fresh
        return skipped

    def _timeout(self, test: CTest) -> float:
        """Return the test's limit in seconds; 0 is none."""
        own = test["properties"].get("TIMEOUT", self._settings.default_timeout)
        slowdown = self._settings.slowdown if self._needs_gpu(test) else 1
        return self._settings.timeout or float(own) * slowdown

    def _adapt(self, number: int, test: CTest) -> CTest:
        properties: dict[str, Any] = test["properties"] | {
            "DEPENDS": [
                n for name in _listed(test, "DEPENDS") for n in self._numbers.get(name, ())
            ],
            "TIMEOUT": self._timeout(test),
        }
        if number in self._skipped:
            properties["DISABLED"] = True
        if self._settings.devices:
            properties.pop("GENERATED_RESOURCE_SPEC_FILE", None)  # ours takes its place
            groups = _gpu_groups(test, self._settings.tests_per_gpu)
            properties["RESOURCE_GROUPS"] = groups if self._needs_gpu(test) else []
        if (after := properties.get("TIMEOUT_AFTER_MATCH")) and self._needs_gpu(test):
            longer = after["timeout"] * self._settings.slowdown
            properties["TIMEOUT_AFTER_MATCH"] = after | {"timeout": longer}
        program, *arguments = test["command"]
        # A tool of the build machine, such as a shell, may be elsewhere on this one.
        if test["machine_tool"] and not os.path.lexists(program):
            program = shutil.which(Path(program).name, path=self._env.get("PATH")) or program
        if wrappers := self._wrappers(number, test):
            # CTest would see only that the wrapper exists.
            required = [program] if os.sep in program else []
            properties["REQUIRED_FILES"] = [*required, *_listed(test, "REQUIRED_FILES")]
        command = [*wrappers, program, *arguments]
        return {**test, "name": str(number), "command": command, "properties": properties}

    def _wrappers(self, number: int, test: CTest) -> list[str]:
        settings = self._settings
        runs_python = settings.runtimes and is_python(Path(test["command"][0]))
        preload = preloading(settings.runtimes) if runs_python else []
        if self._needs_gpu(test) and settings.devices:
            launcher = [sys.executable, "-I", "-S", "-B", "-c", _LAUNCHER]
            return [*launcher, str(self._folder / "launcher.json"), str(number), *preload]
        return preload

    def _write_inputs(self, chosen: Sequence[int]) -> list[str]:
        """Write what ctest reads, and return its command line."""
        settings, folder = self._settings, self._folder
        write_test_file(folder, [self._adapt(*entry) for entry in self._tests.items()])
        write_custom_file(folder, self._hooks)
        (folder / "DartConfiguration.tcl").touch()
        (folder / "chosen").write_text("".join(f"{number}\n" for number in chosen))
        command = [
            *(settings.ctest, "--test-action", "Test", "--no-compress-output"),
            *("--tests-from-file", str(folder / "chosen")),
            *("--parallel", str(settings.jobs), "--no-tests=ignore"),
            *("--test-output-truncation", "head"),
            *("--test-output-size-failed", str(_KEPT_OUTPUT_BYTES)),
            *(("--test-output-size-passed", str(_KEPT_OUTPUT_BYTES)) if settings.verbose else ()),
        ]
        if not settings.devices:
            return command
        slots = settings.tests_per_gpu
        gpus = [{"id": str(index), "slots": slots} for index in range(len(settings.devices))]
        resources = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}
        (folder / "resources.json").write_text(json.dumps(resources))
        launcher = {
            "selections": [device.selection for device in settings.devices],
            "asking": [n for n, test in self._tests.items() if _listed(test, "RESOURCE_GROUPS")],
            "sanitizer": settings.sanitizer and asdict(settings.sanitizer),
        }
        (folder / "launcher.json").write_text(json.dumps(launcher))
        return [*command, "--resource-spec-file", str(folder / "resources.json")]

    def execute(self, chosen: Sequence[int], reporter: Reporter) -> tuple[int, str]:
        """Return ctest's exit code, and the last of what it printed."""
        last_lines: deque[str] = deque(maxlen=10)
        noted = time.monotonic()
        with process.Child(self._write_inputs(chosen), cwd=self._folder, env=self._env) as child:
            for line in child.process.stdout or ():
                last_lines.append(line.decode(errors="replace"))
                done = _PROGRESS.match(last_lines[-1])
                if done and time.monotonic() - noted > _PROGRESS_SECONDS:
                    reporter.note(f"{self._suite}: {done[1]} CTest tests done")
                    noted = time.monotonic()
            code = child.process.wait()
            child.stop()  # a daemon that a test left would keep its GPU
        return code, "".join(last_lines).rstrip()

    def read_results(self, report: Path, *, all_passed: bool) -> Iterator[tuple[int, CaseResult]]:
        for _, element in ElementTree.iterparse(report):
            if element.tag != "Test" or "Status" not in element.attrib:
                continue
            number = int(element.findtext("Name", ""))
            yield (
                number,
                self._with_launcher_note(number, self._result(number, element, all_passed)),
            )
            element.clear()

    def _result(self, number: int, element: ElementTree.Element, all_passed: bool) -> CaseResult:
        test = self._tests[number]
        measured = element.iter("NamedMeasurement")
        values = {entry.get("name", ""): entry.findtext("Value", "") for entry in measured}
        output = _unescape(element.findtext("Results/Measurement/Value", ""))
        completion = values.get("Completion Status", "")
        status: Status = "failed"
        if test["properties"].get("DISABLED"):
            return CaseResult(self._suite, test["name"], "skipped", reason="disabled")
        if number in self._skipped:
            status, reason, output = "skipped", self._skipped[number], ""
        elif element.get("Status") == "passed":
            status, reason = "passed", ""
        elif element.get("Status") == "failed":
            reason = self._why_failed(test, values)
        elif all_passed or completion.startswith("SKIP_"):
            status = "skipped"
            reason = output.strip().rpartition("\n")[2] or "the test skipped itself"
        elif completion == "Fixture dependency failed":
            reason = output = f"its fixture failed: {', '.join(_listed(test, 'FIXTURES_REQUIRED'))}"
        else:
            reason = output.strip().partition("\n")[0] or completion
        seconds = float(values.get("Execution Time", 0))
        device = self._settings.devices[0] if self._settings.devices else None
        gpu = self._needs_gpu(test)
        return CaseResult(self._suite, test["name"], status, gpu, reason, output, seconds, device)

    def _why_failed(self, test: CTest, values: Mapping[str, str]) -> str:
        kind, code = values.get("Exit Code", "Failed"), int(values.get("Exit Value", 0))
        if kind == "Timeout":
            has_second_limit = "TIMEOUT_AFTER_MATCH" in test["properties"]
            return "timed out" if has_second_limit else describe_timeout(self._timeout(test))
        if kind != "Failed":
            return f"crashed: {kind}"
        if "Fail Reason" in values:
            return " ".join(values["Fail Reason"].split()).replace(" ]", "]")
        if test["properties"].get("WILL_FAIL"):
            return "it passed, and WILL_FAIL is set"
        return describe_exit(code)

    def _with_launcher_note(self, number: int, result: CaseResult) -> CaseResult:
        note = self._folder / str(number)
        gpu, _, finding = (note.read_text() if note.exists() else "").partition("\n")
        if gpu:
            result = replace(result, device=self._settings.devices[int(gpu)])
        return replace(result, status="failed", reason=finding) if finding else result


def _unescape(text: str) -> str:
    """Restore the control characters that ctest spells out, so that colour codes can be removed."""
    return re.sub(
        r"\[NON-XML-CHAR-0x([0-9A-Fa-f]{1,2})\]", lambda match: chr(int(match[1], 16)), text
    )
