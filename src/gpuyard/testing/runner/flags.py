"""The flags that `gpuyard test` shares with bundles, and a bundle's own."""

import math
import re
from contextlib import suppress

from gpuyard.errors import ConfigError
from gpuyard.flags import Flag, parse_jobs


def _parse_timeout(text: str) -> float | None:
    with suppress(ValueError):
        if not text or 0 < float(text) < math.inf:
            return float(text) if text else None
    raise ConfigError(f'"{text}" is not a positive number', "give seconds, such as 60")


def _parse_filter(text: str) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(
            f'"{text}" is not a regular expression: {error}',
            "write .* for any text, and put a backslash before a bracket",
        ) from None


JSON = Flag("json", "switch", "print one JSON document")
TESTED_PACKAGE = Flag("package", "repeated", "only the tests of this package or recipe", "P")
RUNNING_TESTS = (
    Flag(
        "filter",
        "value",
        "only the tests whose name holds a match of this Python regular expression, and their "
        "fixtures; no match is an error",
        "REGEX",
        _parse_filter,
    ),
    Flag("verbose", "switch", "show every test and its output; `test` also shows the build's"),
    Flag(
        "jobs",
        "value",
        "how many tests run at once (default: one for each GPU, or 1)",
        "N",
        parse_jobs,
    ),
    Flag(
        "require-gpu",
        "switch",
        "fail if there is no GPU, or if every GPU test skipped; the default under `CI=true`",
    ),
    Flag("libs", "repeated", "prefer the vendor libraries anywhere below this folder", "DIR"),
    Flag("allow-skip", "switch", "pass even if GPU tests cannot run, or there are no tests"),
    Flag("sanitize", "switch", "run GPU tests under the vendor's memory checker"),
    Flag(
        "timeout",
        "value",
        "seconds that each test may take (default: its CTest `TIMEOUT`, or 300)",
        "S",
        _parse_timeout,
    ),
    Flag(
        "junit",
        "value",
        "where to write the JUnit file. A bundle writes none unasked; `test` writes "
        "`build/<cell>/junit.xml`, or `build/junit-<backend>.xml` for several cells, or "
        "`build/junit.xml` for several backends",
        "FILE",
    ),
    JSON,
)
_INSTALL = Flag(
    "install",
    "switch",
    "in a bundle of wheels: have pip install torch and the vendor's wheels, and test every wheel",
)
BUNDLE_FLAGS = (TESTED_PACKAGE, *RUNNING_TESTS, _INSTALL)
