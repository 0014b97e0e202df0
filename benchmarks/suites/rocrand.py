"""The real rocRAND: built for four targets, then for other lists."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.peers import ByHand, libraries
from benchmarks.results import Sample, Series
from benchmarks.scratch import Scratch
from benchmarks.servers import redis
from benchmarks.timing import Turn, interleave, require
from gpuyard.model.archs import parse_arch

_VERSION = "5.7.1"
_RUNS = 3


@dataclass(frozen=True)
class Compiler:
    backend: str
    four: tuple[str, ...]
    fifth: str
    # The CMake variables that take the list, and what else an expert would set.
    list_variables: tuple[str, ...]
    tuning: Mapping[str, str]
    # These take minutes, so each compiler gets one: a build with no cache, and the peers' drop.
    cold_peer: bool = False
    drop_peers: bool = False
    colleagues: str = ""  # a target that another checkout has built, and shared through Redis


HIP = Compiler(
    "rocm-5.7",
    four=("gfx906", "gfx908", "gfx90a", "gfx1030"),
    fifth="gfx1100",
    list_variables=("AMDGPU_TARGETS", "GPU_TARGETS"),
    tuning={},
    cold_peer=True,
)
NVCC = Compiler(
    "cuda-12.9",
    four=("sm_75", "sm_80", "sm_86", "sm_89"),
    fifth="sm_90",
    list_variables=("CMAKE_CUDA_ARCHITECTURES",),
    tuning={"CMAKE_CUDA_FLAGS": "--threads=0"},
    drop_peers=True,
    colleagues="sm_87",
)


def measure(compiler: Compiler, scratch: Scratch, runs: int | None) -> Series:
    scratch.task(scratch.checkout("original"), "fetch-sdks", "--only", compiler.backend)
    peers: dict[str, _Peer] = {}
    remote = ""

    def warm_up() -> None:
        """Not timed, so the two caches are filled side by side."""
        nonlocal remote
        servers.close()
        scratch.forget_builds()
        remote = servers.enter_context(redis(scratch)) if compiler.colleagues else ""
        for name in ("ccache", "sccache"):
            peers[name] = servers.enter_context(_cached_peer(compiler, scratch, name, name, remote))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda peer: peer.build(compiler.four), peers.values()))

    def cached(name: str) -> dict[str, Sample]:
        samples = {f"{name}, fifth target": peers[name].build([*compiler.four, compiler.fifth])}
        if compiler.drop_peers:
            samples[f"{name}, down to one"] = peers[name].build([compiler.fifth])
        if compiler.colleagues:
            with _cached_peer(compiler, scratch, name, "colleague", remote) as colleague:
                colleague.build([compiler.colleagues])
            more = [*compiler.four, compiler.colleagues]
            samples[f"{name}, colleague's target"] = peers[name].build(more)
        return samples

    def plain() -> dict[str, Sample]:
        return {"CMake and Ninja": _peer(compiler, scratch, "plain").build(compiler.four)}

    turns: list[Turn] = [lambda: _gpuyard(compiler, scratch, remote), partial(cached, "ccache")]
    turns += [partial(cached, "sccache"), *([partial(plain)] if compiler.cold_peer else [])]
    with ExitStack() as servers:
        return interleave(turns, runs or _RUNS, warm_up)


def _gpuyard(compiler: Compiler, scratch: Scratch, remote: str) -> dict[str, Sample]:
    def build(checkout: Path, archs: Sequence[str], *options: str, **env: str) -> Sample:
        env["GPUYARD_CACHE_REMOTE"] = remote
        cell = [compiler.backend, "--archs", ",".join(archs)]
        sample, built = scratch.task(
            checkout, "build", *cell, "--package", "rocrand", *options, env=env
        )
        held = [arch for each in built["cells"] for arch in _archs_in(Path(each["prefix"]))]
        require(sorted(held) == sorted(archs), f"gpuyard's rocRAND is for {archs}")
        counts = [each["cache"] for each in built["cells"]]
        reasons = {reason for each in counts for reason in each["reasons"]}
        require(reasons <= {".incbin"}, "only the tables, which are host code, go uncounted")
        compiled = sum(each["slice_misses"] + each["host_misses"] for each in counts)
        return msgspec.structs.replace(sample, slices_compiled=compiled)

    checkout = scratch.checkout("checkout")
    samples = {
        "gpuyard, cold": build(checkout, compiler.four),
        "gpuyard, new checkout": build(scratch.checkout("elsewhere"), compiler.four),
        "gpuyard, fifth target": build(checkout, [*compiler.four, compiler.fifth]),
        "gpuyard, down to one": build(checkout, [compiler.fifth]),
        "gpuyard, split": build(checkout, compiler.four, "--split"),
    }
    if compiler.colleagues:
        home = str(scratch.empty("colleague-home"))
        build(scratch.checkout("elsewhere"), [compiler.colleagues], GPUYARD_HOME=home)
        more = [*compiler.four, compiler.colleagues]
        samples["gpuyard, colleague's target"] = build(checkout, more)
    counted = samples["gpuyard, cold"].slices_compiled or 0
    require(counted >= len(compiler.four), "the cold build counts a slice for each target")
    return samples


@dataclass(frozen=True)
class _Peer:
    compiler: Compiler
    by_hand: ByHand
    variables: Mapping[str, object]

    def build(self, archs: Sequence[str]) -> Sample:
        listed = ";".join(parse_arch(arch).cmake for arch in archs)
        variables = {**self.variables, **dict.fromkeys(self.compiler.list_variables, listed)}
        sample = self.by_hand.build(self.by_hand.folder / "src", variables)
        require(_archs_in(self.by_hand.prefix) == set(archs), f"the peer's rocRAND is for {archs}")
        return sample


def _peer(compiler: Compiler, scratch: Scratch, name: str) -> _Peer:
    """Conan runs the recipe with `true` for CMake, which leaves its sources and its settings."""
    original = scratch.folder / "original"
    cell = [compiler.backend, "--archs", ",".join(compiler.four)]
    by_hand = ByHand.with_toolchain(scratch, name, original, *cell)
    options = [f"--version={_VERSION}", f"--conf=tools.cmake:cmake_program={shutil.which('true')}"]
    options += ["--conf=user.gpuyard:trees=!"]  # a source tree of its own
    by_hand.run(by_hand.conan("build", original / "third_party/rocrand", *options))
    generated = by_hand.folder / "build/generators"
    [preset] = json.loads((generated / "CMakePresets.json").read_text())["configurePresets"]
    toolchain = {"CMAKE_TOOLCHAIN_FILE": generated / "conan_toolchain.cmake"}
    return _Peer(compiler, by_hand, preset["cacheVariables"] | toolchain | compiler.tuning)


@contextmanager
def _cached_peer(
    compiler: Compiler, scratch: Scratch, name: str, folder: str, remote: str
) -> Iterator[_Peer]:
    peer, program = _peer(compiler, scratch, folder), scratch.tool(name)
    storage = str(peer.by_hand.folder / "cache")
    settings = {
        "CCACHE_DIR": storage,
        "SCCACHE_DIR": storage,
        "SCCACHE_SERVER_UDS": f"{storage}.socket",
        "SCCACHE_IDLE_TIMEOUT": "0",
    }
    if remote:
        settings |= {"CCACHE_REMOTE_STORAGE": remote, "SCCACHE_REDIS_ENDPOINT": remote}
        settings |= {"CCACHE_BASEDIR": str(peer.by_hand.folder), "CCACHE_NOHASHDIR": "1"}
    by_hand = replace(peer.by_hand, env={**peer.by_hand.env, **settings})
    launchers = {f"CMAKE_{language}_COMPILER_LAUNCHER": program for language in ("CXX", "CUDA")}
    with ExitStack() as stack:
        if name == "sccache":
            by_hand.run([program, "--start-server"])
            stack.callback(by_hand.run, [program, "--stop-server"])
        yield _Peer(compiler, by_hand, {**peer.variables, **launchers})


def _archs_in(prefix: Path) -> set[str]:
    return libraries(prefix)["librocrand"]
