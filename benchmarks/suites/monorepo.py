"""A generated monorepo of 200 packages."""

from benchmarks.generator import package_graph, write_monorepo
from benchmarks.idle import idle_build
from benchmarks.peers import ByHand, libraries, superbuild
from benchmarks.results import Series
from benchmarks.scratch import Scratch
from benchmarks.timing import require

_PACKAGES = 200


def measure(scratch: Scratch, runs: int | None) -> Series:
    """The cold builds only lead up to the idle ones, and so run once."""
    checkout = scratch.checkout("monorepo")
    scratch.empty("monorepo/packages")
    graph = package_graph(_PACKAGES)
    write_monorepo(checkout, graph)
    scratch.tool("ccache")  # the cpu backend uses it only if it is there
    scratch.forget_builds()

    ours, built = scratch.task(checkout, "build", "cpu")
    peer = ByHand.with_toolchain(scratch, "by-hand", checkout, "cpu")
    theirs = peer.build(superbuild(checkout, list(graph), ["CXX"]))
    made = len(built["artifacts"]), len(libraries(peer.prefix))
    require(made == (_PACKAGES, _PACKAGES), "both install every library")
    cold = {"gpuyard, cold": [ours], "CMake and Ninja": [theirs]}
    return cold | idle_build(scratch, checkout, "cpu", peer, runs)
