"""This repository's own packages, in its CUDA cell."""

import time
from pathlib import Path

from benchmarks.idle import idle_build, idle_fetch
from benchmarks.peers import ByHand, libraries, superbuild
from benchmarks.results import Sample, Series
from benchmarks.scratch import Scratch
from benchmarks.timing import interleave, require
from gpuyard.model.workspace import load_workspace

_BACKEND = "cuda-13.2"
_RUNS = 7
_EDITED = "packages/rng/src/philox_kernel.cu"
_TUNING = {"CMAKE_CUDA_FLAGS": "--threads=0"}


def measure(scratch: Scratch, runs: int | None) -> Series:
    original = scratch.checkout("original")
    workspace = load_workspace(original)
    cell = workspace.cell(_BACKEND)
    names = [package.name for package in workspace.packages(cell.backend)]
    source = superbuild(original, names, ["CXX", "CUDA"])
    peers: list[ByHand] = []

    def audit(prefix: Path) -> None:
        wanted = [set(map(str, cell.archs))] * len(names)
        require(list(libraries(prefix).values()) == wanted, f"{prefix} has every architecture")

    def build(checkout: str) -> Sample:
        sample, built = scratch.task(scratch.checkout(checkout), "build", _BACKEND)
        audit(Path(built["prefix"]))
        return sample

    def gpuyard() -> dict[str, Sample]:
        scratch.forget_builds()
        return {"gpuyard, cold": build("checkout"), "gpuyard, new checkout": build("elsewhere")}

    def by_hand() -> dict[str, Sample]:
        peers.append(ByHand.with_toolchain(scratch, "by-hand", original, _BACKEND))
        sample = peers[-1].build(source, _TUNING)
        audit(peers[-1].prefix)
        return {"CMake and Ninja": sample}

    series = idle_fetch(scratch, original, runs)
    series |= interleave([gpuyard, by_hand], runs or _RUNS)
    # A later turn may have emptied the toolchain's folder, so both build once more.
    scratch.task(scratch.folder / "checkout", "build", _BACKEND)
    peers[-1].build(source, _TUNING)

    def edit(checkout: Path) -> None:
        with (checkout / _EDITED).open("a") as file:
            file.write(f"__global__ void edited_{time.time_ns()}() {{}}\n")

    def gpuyard_again() -> dict[str, Sample]:
        edit(scratch.folder / "checkout")
        sample, built = scratch.task(scratch.folder / "checkout", "build", _BACKEND)
        require(built["cells"][0]["cache"]["misses"] == 1, "gpuyard compiles one source")
        return {"gpuyard, edit": sample}

    def ninja_again() -> dict[str, Sample]:
        edit(original)
        return {"Ninja": peers[-1].build_again()}

    series |= interleave([gpuyard_again, ninja_again], runs or _RUNS)
    return series | idle_build(scratch, scratch.folder / "checkout", _BACKEND, peers[-1], runs)
