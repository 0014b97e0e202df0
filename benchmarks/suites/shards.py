"""rocRAND for four HIP targets: one machine against four, each with one core."""

import os
from pathlib import Path

from benchmarks.peers import libraries
from benchmarks.results import Sample, Series
from benchmarks.scratch import Scratch
from benchmarks.suites.rocrand import HIP
from benchmarks.timing import interleave, require

_SHARDS = 4
_RUNS = 3
_BUILD = ("build", HIP.backend, "--archs", ",".join(HIP.four), "--package", "rocrand")


def measure(scratch: Scratch, runs: int | None) -> Series:
    scratch.task(scratch.checkout("original"), "fetch-sdks", "--only", HIP.backend)

    def whole() -> tuple[Sample, int]:
        sample, built = scratch.task(scratch.checkout("checkout"), *_BUILD)
        held = libraries(Path(built["prefix"]))["librocrand"]
        require(held == set(HIP.four), "rocRAND has every target")
        return sample, built["cells"][0]["cache"]["slice_misses"]

    def alone() -> dict[str, Sample]:
        scratch.forget_builds()
        return {"gpuyard, one core": whole()[0]}

    def sharded() -> dict[str, Sample]:
        scratch.forget_builds()
        shards = []
        for number in range(1, _SHARDS + 1):  # machines share nothing but the compiler cache
            shard = f"--shard={number}/{_SHARDS}"
            shards.append(scratch.task(scratch.checkout("checkout"), *_BUILD, shard)[0])
            scratch.forget_builds(but="compiler-cache")
        join, compiled = whole()
        slowest = max(shards, key=lambda sample: sample.seconds)
        total = Sample(slowest.seconds + join.seconds, slowest.peak_mib, compiled)
        return {"slowest shard": slowest, "join": join, "gpuyard, four shards": total}

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return interleave([alone, sharded], runs or _RUNS)
    finally:
        os.sched_setaffinity(0, cores)
