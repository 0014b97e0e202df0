"""Read the JUnit file that `gpuyard test` or a bundle wrote."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from gpuyard.errors import RunError
from gpuyard.testing.runner.results import CaseResult

MAX_BYTES = 64 << 20
_OUTPUT_TAIL = 4000
_HINT = "run the tests again"


@dataclass(frozen=True)
class JunitReport:
    results: tuple[CaseResult, ...]
    # The devices, or why there was none.
    devices: tuple[str, ...]


def read_junit(path: Path, shorten: Callable[[str], str]) -> JunitReport:
    """Read the results, applying `shorten` to names, messages and output."""
    if path.stat().st_size > MAX_BYTES:
        raise RunError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB", _HINT)
    try:
        root = ElementTree.parse(path).getroot()
        results = tuple(_result(case, shorten) for case in root.iter("testcase"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise RunError(f"{path} is damaged: {error}", _HINT) from None
    if root.tag not in ("testsuites", "testsuite"):
        raise RunError(f"{path} is not a JUnit file", _HINT)
    devices = root.iterfind("testsuite/properties/property[@name='device']")
    names = dict.fromkeys(shorten(device.get("value", "")) for device in devices)
    return JunitReport(results, tuple(name for name in names if name != "none"))


def _result(case: ElementTree.Element, shorten: Callable[[str], str]) -> CaseResult:
    suite, name = case.get("classname", ""), shorten(case.get("name", ""))
    for failure in (*case.iterfind("failure"), *case.iterfind("error")):
        reason, output = shorten(failure.get("message", "")), shorten(failure.text or "")
        return CaseResult(suite, name, "failed", reason=reason, output=output[-_OUTPUT_TAIL:])
    for skip in case.iterfind("skipped"):
        return CaseResult(suite, name, "skipped", reason=shorten(skip.get("message", "")))
    return CaseResult(suite, name, "passed")
