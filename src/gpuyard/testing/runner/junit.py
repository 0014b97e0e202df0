"""Write the JUnit file: a test suite for each package, with the devices among its properties."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from gpuyard.testing.runner.results import CaseResult, RunResult, count

# Tests print colour codes and raw bytes, which XML cannot hold even when escaped.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(outcome: RunResult, path: Path) -> None:
    root = Element("testsuites", _totals(outcome.results), name=outcome.cell)
    for name in dict.fromkeys(result.suite for result in outcome.results):
        results = [result for result in outcome.results if result.suite == name]
        suite = SubElement(root, "testsuite", _totals(results), name=_clean(name))
        _add_properties(suite, _run_properties(outcome))
        for result in results:
            _add_case(suite, result)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)


def _totals(results: Sequence[CaseResult]) -> dict[str, str]:
    counts = count(results)
    return {
        "tests": str(len(results)),
        "failures": str(counts["failed"]),
        "errors": "0",
        "skipped": str(counts["skipped"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _run_properties(outcome: RunResult) -> Iterable[tuple[str, str]]:
    yield "cell", outcome.cell
    yield from (("device", str(device)) for device in outcome.devices)
    if not outcome.devices:
        yield "device", outcome.no_gpu or "none"
    if outcome.sanitizer:
        yield "sanitizer", outcome.sanitizer
    yield from ((name, file) for name, files in outcome.loaded.items() for file in files)


def _add_properties(parent: Element, pairs: Iterable[tuple[str, str]]) -> None:
    properties = SubElement(parent, "properties")
    for name, value in pairs:
        SubElement(properties, "property", name=_clean(name), value=_clean(value))


def _add_case(suite: Element, result: CaseResult) -> None:
    names = {"classname": _clean(result.suite), "name": _clean(result.name)}
    case = SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
    if result.gpu and result.device:
        selection = " ".join(map("=".join, result.device.selection.items()))
        _add_properties(case, [("device", f"{result.device} {selection}")])
    if result.status == "failed":
        SubElement(case, "failure", message=_clean(result.reason)).text = _clean(result.output)
    elif result.status == "skipped":
        SubElement(case, "skipped", message=_clean(result.reason))
