"""What is compared with what, and the figure that gpuyard aims for."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.results import Results, Sample, median_seconds


@dataclass(frozen=True)
class Target:
    work: str
    suite: str
    ours: str
    peers: tuple[str, ...] = ()  # the quickest of them counts
    # The most that gpuyard may take: of the peer's time, of memory, and of slices to compile.
    ratio: float | None = None
    mib: int | None = None
    slices: int | None = None
    download_ratio: float | None = None
    store_mib: int | None = None


_COLD, _NEW, _IDLE = "gpuyard, cold", "gpuyard, new checkout", "gpuyard build, idle"
_FIFTH, _ONE, _SPLIT = "gpuyard, fifth target", "gpuyard, down to one", "gpuyard, split"
_PLAIN, _CONAN = ("CMake and Ninja",), ("conan install, cmake --build",)
_ADDING = ("ccache, fifth target", "sccache, fifth target")
_DROPPING = ("ccache, down to one", "sccache, down to one")
_SHARED = ("ccache, colleague's target", "sccache, colleague's target")

TARGETS = (
    Target("Cold fetch of CUDA 13.2", "fetch", "gpuyard", ("uv",), 1.0, mib=250),
    Target("Cold fetch of CUDA 13.2", "fetch", "gpuyard", ("pip",), 0.4),
    Target(
        "Empty store to binaries, 25 MB/s",
        "first-build",
        "gpuyard",
        ("uv, CMake and Ninja",),
        0.45,
        download_ratio=0.2,
    ),
    Target("The store after building cholesky", "store", "gpuyard", store_mib=1200),
    Target("Idle fetch-sdks", "packages", "invoke fetch-sdks", ("invoke --version",), 1.5),
    Target("Idle build, our packages", "packages", _IDLE, _CONAN, 0.25),
    Target("Idle build, 200 packages", "monorepo", _IDLE, _CONAN, 0.25),
    Target("The same as invoke build", "monorepo", "invoke build, idle", _CONAN),
    Target("Cold build, our packages", "packages", _COLD, _PLAIN, 1.0),
    Target("The same with --sandbox", "sandbox", "gpuyard, sandbox", (_COLD,), 1.05),
    Target("Edit one CUDA source", "packages", "gpuyard, edit", ("Ninja",), 1.1),
    Target("Edit a kernel, then develop", "develop", "gpuyard develop", ("Ninja",), 1.2),
    Target(
        "Edit a kernel, three torch wheels",
        "torch-wheels",
        "gpuyard wheel",
        ("pip wheel, sccache",),
        0.5,
    ),
    Target("Add a source to 2,000", "large", "gpuyard", _PLAIN, 2.0),
    Target(
        "Clean build of 300 cached sources",
        "warm-cache",
        "gpuyard",
        ("CMake, Ninja and ccache",),
        1.5,
    ),
    Target("Edit one of 50,000 installed files", "install", "gpuyard", ("cmake --install",), 2.0),
    Target("Cold build, zfp", "zfp", _COLD, _PLAIN, 1.0),
    Target(
        "Add a third target, zfp",
        "zfp",
        "gpuyard, third target",
        ("CMake and Ninja, third target",),
    ),
    Target("Cold build, 200 packages", "monorepo", _COLD, _PLAIN, 1.3),
    Target("Cold build, 200 packages", "monorepo", _COLD, ("ExternalProject",), 0.6),
    Target("Cold rocRAND, four HIP targets", "rocrand-hip", _COLD, _PLAIN, 0.7),
    Target("Add a fifth target, HIP", "rocrand-hip", _FIFTH, _ADDING, 0.35),
    Target("Add a fifth target, nvcc", "rocrand-nvcc", _FIFTH, _ADDING[:1], 0.38),
    Target("Add a fifth target, nvcc", "rocrand-nvcc", _FIFTH, _ADDING[1:], 0.75),
    Target(
        "Add a colleague's target, nvcc",
        "rocrand-nvcc",
        "gpuyard, colleague's target",
        _SHARED,
        0.25,
    ),
    Target(
        "Four shards and the join",
        "shards",
        "gpuyard, four shards",
        ("gpuyard, one core",),
        0.4,
        slices=0,
    ),
    Target("Drop to one target, HIP", "rocrand-hip", _ONE, slices=0),
    Target("Drop to one target, nvcc", "rocrand-nvcc", _ONE, _DROPPING[1:], 0.5, slices=0),
    Target("Split into four cells, HIP", "rocrand-hip", _SPLIT, slices=0),
    Target("Split into four cells, nvcc", "rocrand-nvcc", _SPLIT, slices=0),
    Target("New checkout, our packages", "packages", _NEW, (_COLD,), 0.1),
    Target("New checkout, rocRAND", "rocrand-hip", _NEW, (_COLD,), 0.1),
)


@dataclass(frozen=True)
class Comparison:
    target: Target
    ours: list[Sample]
    peer: str
    theirs: list[Sample]

    @property
    def ratio(self) -> float | None:
        return median_seconds(self.ours) / median_seconds(self.theirs) if self.theirs else None

    @property
    def mib(self) -> float:
        return max(sample.peak_mib for sample in self.ours)

    @property
    def slices(self) -> int:
        return max(sample.slices_compiled or 0 for sample in self.ours)

    @property
    def store_mib(self) -> int:
        return max(sample.store_mib or 0 for sample in self.ours)

    @property
    def download_ratio(self) -> float | None:
        ours, theirs = (
            max((sample.downloaded_bytes or 0 for sample in side), default=0)
            for side in (self.ours, self.theirs)
        )
        return ours / theirs if theirs else None

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        target = self.target
        pairs = [(self.ratio, target.ratio), (self.mib, target.mib), (self.slices, target.slices)]
        pairs += [(self.download_ratio, target.download_ratio), (self.store_mib, target.store_mib)]
        held = [got is not None and got <= most for got, most in pairs if most is not None]
        return all(held) if held else None


def compare(results: Results) -> Iterator[Comparison]:
    for target in TARGETS:
        suite = results.suites.get(target.suite)
        if suite and {target.ours, *target.peers} <= suite.series.keys():
            series = suite.series
            peer = min(target.peers, key=lambda name: median_seconds(series[name]), default="")
            yield Comparison(target, series[target.ours], peer, series.get(peer, []))
