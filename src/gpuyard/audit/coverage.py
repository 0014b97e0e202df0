"""Judge whole files and sets of files: all of their device code must run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuyard.audit.binary import Binary
from gpuyard.audit.inventory import sort_images
from gpuyard.audit.verdict import Verdict, verdict
from gpuyard.model.archs import Arch

# A library that keeps a kernel for each GPU looks just like one with a source built wrongly.
_BY_GPU = "which is fine only if the program picks its kernels by GPU, as vendors' libraries do"


@dataclass(frozen=True)
class Answer:
    verdict: Literal["runs", "partly", "no", "unknown", "no device code"]
    reason: str
    # The conditions of the code that runs, in short, such as "driver 580+".
    given: tuple[str, ...] = ()

    @property
    def runs(self) -> bool | None:
        return None if self.verdict == "unknown" else self.verdict in ("runs", "no device code")


def judge_binaries(binaries: Sequence[Binary], gpu: Arch, driver: str | None) -> Answer:
    """Judge each fat binary. Other vendors' code counts only if there is nothing else."""
    verdict([], gpu, driver)  # refuses a bad driver, whatever the files hold
    parts = [part for binary in binaries for part in _parts(binary, gpu, driver)]
    if not parts:
        return Answer("no device code", "it holds no kernels")
    own = [part for part in parts if part.vendor in (gpu.vendor, "")]
    named = len(binaries) > 1
    if not own:
        reason = parts[0].describe(named)
        return Answer("no", reason if parts[0].found.runs is False else f"{reason}, for other GPUs")
    running, failing, unknown = (
        [part for part in own if part.found.runs is runs] for runs in (True, False, None)
    )
    given = tuple(sorted({part.found.given for part in running} - {""}))
    note = "; other vendors' code is left out" if len(own) < len(parts) else ""
    if running and failing:
        counts = f"{sum(part.count for part in running)} of its {sum(part.count for part in own)}"
        reason = f"{failing[0].describe(named)}; only {counts} fat binaries run, {_BY_GPU}"
        return Answer("partly", reason + note, given)
    if failing:
        return Answer("no", failing[0].describe(named) + note)
    if unknown:
        return Answer("unknown", unknown[0].describe(named) + note)
    return Answer("runs", "; ".join(sorted({part.found.reason for part in running})) + note, given)


@dataclass(frozen=True)
class _Part:
    """Fat binaries of one file that hold the same images, or code that cannot be read."""

    file: str
    vendor: str  # empty: it may be any vendor's
    found: Verdict
    count: int = 1

    def describe(self, with_file: bool) -> str:
        return f"{self.file}: {self.found.reason}" if with_file else self.found.reason


def _parts(binary: Binary, gpu: Arch, driver: str | None) -> Iterator[_Part]:
    name = binary.path.name
    places = [(binary.fat_binaries, ""), (binary.embedded_fat_binaries, " (code kept as data)")]
    for fat_binaries, place in places:
        for fat_binary, count in fat_binaries.items():
            if fat_binary.images:
                found = verdict(sort_images(fat_binary.images), gpu, driver)
            else:
                listed = ", ".join(binary.intermediate) or "LTO"
                reason = f"it holds only intermediate code ({listed}); link it for {gpu}"
                found = Verdict(False, reason)
            found = Verdict(found.runs, found.reason + place, found.given)
            yield _Part(name, next(iter(fat_binary.archs)).vendor, found, count)
    for what, vendor in binary.unreadable.items():
        yield _Part(name, vendor, Verdict(None, f"it has {what}, which gpuyard cannot read"))
