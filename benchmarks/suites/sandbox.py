"""A cold build of this repository's own packages, with and without the sandbox."""

from functools import partial
from pathlib import Path

from benchmarks.results import Sample, Series
from benchmarks.scratch import Scratch
from benchmarks.timing import interleave, require

_BACKEND = "cuda-13.2"
_RUNS = 7


def measure(scratch: Scratch, runs: int | None) -> Series:
    scratch.task(scratch.checkout("checkout"), "fetch-sdks", "--only", _BACKEND)
    scratch.tool("bubblewrap")
    prefixes: list[dict[Path, bytes]] = []

    def build(name: str, *flags: str) -> dict[str, Sample]:
        scratch.forget_builds()
        sample, built = scratch.task(scratch.checkout("checkout"), "build", _BACKEND, *flags)
        require(built["cells"][0]["cache"]["hits"] == 0, "the build is cold")
        files = filter(Path.is_file, Path(built["prefix"]).rglob("*"))
        prefixes[1:] = [{file: file.read_bytes() for file in files}]
        require(prefixes[0] == prefixes[-1], "every build installs the same bytes")
        return {name: sample}

    sides = [partial(build, "gpuyard, cold"), partial(build, "gpuyard, sandbox", "--sandbox")]
    return interleave(sides, runs or _RUNS)
