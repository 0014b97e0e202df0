"""Run tests under a vendor's memory checker."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from gpuyard import vendors
from gpuyard.errors import ConfigError, RunError


@dataclass(frozen=True)
class Sanitizer:
    """The `SANITIZER` of a vendor's `devices` part."""

    name: str
    arguments: tuple[str, ...]
    own_lines: str  # a regular expression for all that it prints
    findings: str  # one for its errors, with the message as its group
    lost_exit_code: str  # what it prints when its exit code is not the program's
    slowdown: int  # multiplies time limits
    program: str = ""  # set once it is located

    @property
    def command(self) -> list[str]:
        return [self.program, *self.arguments]

    def first_finding(self, output: str) -> str:
        match = re.search(self.findings, output, re.MULTILINE)
        return f"{self.name}: {match[1]}" if match else ""

    def _find_in(self, prefix: Path) -> Path | None:
        """Prefer the program itself: a toolkit's bin/ holds only a script that starts it."""
        candidates = (prefix / self.name / self.name, prefix / "bin" / self.name)
        return next((path for path in candidates if path.is_file()), None)

    def locate(self, given: Path | None, pinned_prefix: str) -> "Sanitizer":
        pinned = self._find_in(Path(pinned_prefix)) if pinned_prefix else None
        if program := given or pinned or shutil.which(self.name):
            return replace(self, program=str(program))
        raise RunError(
            f"{self.name} is not in the store, under --libs or on PATH",
            "put the toolkit's bin folder on PATH, or name its folder with --libs",
        )

    def without_spaces(self, scratch: Path) -> "Sanitizer":
        """Copy it if need be: it puts its libraries in LD_PRELOAD, which is split at spaces."""
        program = Path(self.program).resolve()
        if " " in str(program):
            if " " in str(scratch):
                raise RunError(
                    f"{self.name} cannot run from {program}", "set a TMPDIR without spaces"
                )
            program = self._find_in(program.parents[1]) or program
            unneeded = shutil.ignore_patterns("docs", "include")
            copy = shutil.copytree(program.parent, scratch / self.name, ignore=unneeded)
            program = copy / program.name
        return replace(self, program=str(program))


def has_sanitizer(vendor: str) -> bool:
    return vendor in vendors.GPU and vendors.parts(vendor).devices.SANITIZER is not None


def vendor_sanitizer(vendor: str) -> Sanitizer:
    found = vendors.parts(vendor).devices.SANITIZER if vendor in vendors.GPU else None
    if not found:
        raise ConfigError(f"--sanitize cannot check a {vendor} build", "leave it out")
    return found
