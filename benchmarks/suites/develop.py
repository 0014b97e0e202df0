"""Edit a kernel of a Python package: this repository's rng, built by scikit-build-core."""

import sys
import time
from pathlib import Path

from benchmarks.peers import ByHand
from benchmarks.results import Sample, Series
from benchmarks.scratch import BIN, Scratch
from benchmarks.timing import interleave, require, timed

_BACKEND = "cuda-13.2"
_RUNS = 7
_EDITED = "packages/rng/src/philox_kernel.cu"
_TUNING = {"CMAKE_CUDA_FLAGS": "--threads=0", "BUILD_TESTING": "OFF"}  # as in its pyproject.toml
_LOCATE = "import rng; print(rng.__path__[0])"


def measure(scratch: Scratch, runs: int | None) -> Series:
    ours, theirs = scratch.checkout("checkout"), scratch.checkout("original")
    config = ours / "gpuyard.toml"
    table = "[package.rng]\n"
    config.write_text(config.read_text().replace(table, f'{table}system = "python"\n'))
    venv = scratch.empty("environment")
    env = scratch.env | {"VIRTUAL_ENV": str(venv)}
    timed([sys.executable, "-m", "venv", "--without-pip", venv], cwd=venv, env=env)

    def develop() -> tuple[Sample, str]:
        return timed([BIN / "gpuyard", "develop", _BACKEND], cwd=ours, env=env)

    develop()
    installed = Path(timed([venv / "bin/python", "-c", _LOCATE], cwd=venv, env=env)[1].strip())
    peer = ByHand.with_toolchain(scratch, "by-hand", theirs, _BACKEND)
    peer.build(theirs / "packages/rng", _TUNING)

    def edit(checkout: Path) -> bytes:
        name = f"edited_{time.time_ns()}"
        with (checkout / _EDITED).open("a") as file:
            file.write(f"__global__ void {name}() {{}}\n")
        return name.encode()

    def gpuyard() -> dict[str, Sample]:
        kernel = edit(ours)
        sample, printed = develop()
        require("cache: 0 hits, 1 misses" in printed, "gpuyard compiles one source")
        libraries = installed.rglob("librng.so*")
        require(any(kernel in it.read_bytes() for it in libraries), "the new kernel is installed")
        return {"gpuyard develop": sample}

    def ninja() -> dict[str, Sample]:
        edit(theirs)
        return {"Ninja": peer.build_again()}

    return interleave([gpuyard, ninja], runs or _RUNS)
