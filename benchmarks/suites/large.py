"""One library of 2,000 sources, which gains one more: the dearest case for starting clean."""

import time
from pathlib import Path

from benchmarks.peers import ByHand
from benchmarks.results import Sample, Series
from benchmarks.scratch import Scratch
from benchmarks.timing import interleave, require
from gpuyard.toolchain.programs import ninja_program

_SOURCES = 2000
_RUNS = 7
_LIST_FILE = """\
cmake_minimum_required(VERSION 3.25)
project(large CXX)
add_library(large SHARED {sources})
target_include_directories(large PRIVATE include)
install(TARGETS large DESTINATION lib)
"""


class _Library:
    def __init__(self, root: Path) -> None:
        self.root, self._sources = root, list[str]()
        for folder in ("src", "include"):
            (root / folder).mkdir()
        (root / "gpuyard.toml").write_text('[backend.cpu]\n[package.large]\npath = "."\n')
        (root / "include/large.h").write_text("#include <cstddef>\nstd::size_t scale();\n")
        self.add(_SOURCES)

    def add(self, count: int) -> None:
        for number in range(len(self._sources), len(self._sources) + count):
            self._newest = f"part{number}"
            self._sources.append(f"src/{self._newest}.cpp")
            text = f'#include "large.h"\nint {self._newest}() {{ return {number} * scale(); }}\n'
            (self.root / self._sources[-1]).write_text(text)
        text = _LIST_FILE.format(sources="\n  ".join(self._sources))
        (self.root / "CMakeLists.txt").write_text(text)

    def check(self, prefix: Path) -> None:
        installed = (prefix / "lib/liblarge.so").read_bytes()
        require(self._newest.encode() in installed, "the library has the new function")


def measure(scratch: Scratch, runs: int | None) -> Series:
    ours, theirs = (_Library(scratch.empty(name)) for name in ("large", "large-by-hand"))
    scratch.tool("ccache")  # the cpu backend uses it only if it is there
    scratch.forget_builds()
    scratch.task(ours.root, "build", "cpu")
    peer = ByHand.with_toolchain(scratch, "by-hand", theirs.root, "cpu")
    peer.build(theirs.root)

    def gpuyard() -> dict[str, Sample]:
        ours.add(1)
        sample, built = scratch.task(ours.root, "build", "cpu")
        ours.check(Path(built["prefix"]))
        return {"gpuyard": sample}

    def by_hand() -> dict[str, Sample]:
        time.sleep(1)  # CMake does not install a file that is less than a second newer
        theirs.add(1)
        sample, _ = peer.run([ninja_program(), "-C", "build", "install"])
        theirs.check(peer.prefix)
        return {"CMake and Ninja": sample}

    return interleave([gpuyard, by_hand], runs or _RUNS)
