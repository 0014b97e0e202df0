"""Edit the kernel of a PyTorch extension, and build its wheels for three Pythons."""

import json
import os
import shutil
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pip

from benchmarks.peers import ByHand
from benchmarks.results import Sample, Series
from benchmarks.scratch import ROOT, Scratch
from benchmarks.timing import interleave, require
from gpuyard.audit.binary import read_binary
from gpuyard.files import remove
from gpuyard.model.workspace import gpuyard_home, load_workspace
from gpuyard.store.folders import Folders
from gpuyard.store.sites import make_environment, site_packages
from gpuyard.store.store import Store
from gpuyard.toolchain.interpreters import find_python
from gpuyard.toolchain.programs import ninja_program
from gpuyard.toolchain.python import Python
from gpuyard.toolchain.torches import install_torch

_EXAMPLE = ROOT / "tests/shipping/torch_example"
_BACKEND, _ARCH = "cuda-13.2", "sm_90"  # as in its config
_PYTHONS = ("3.11", "3.12", "3.13")
_RUNS = 3


def measure(scratch: Scratch, runs: int | None) -> Series:
    ours, theirs = _checkout(scratch, "checkout"), _checkout(scratch, "original")
    store = Store(gpuyard_home())  # while it lives, `gc` leaves what it has lent
    torches = _borrow_torches(scratch, store, ours)
    pythons = [python for python, _ in torches]
    peer = _peer(scratch, theirs)
    environments = [_environment(peer.folder, python, site) for python, site in torches]

    def gpuyard_wheel() -> Sample:
        options = [f"--python={python.executable}" for python in pythons]
        output = f"--output={scratch.empty('wheels')}"
        return scratch.task(ours, "wheel", _BACKEND, *options, output)[0]

    def pip_wheel() -> tuple[Sample, Counter[str]]:
        """Also count by language the compiles that sccache has served or stored."""
        options = ["--no-build-isolation", "--no-deps", "--disable-pip-version-check"]
        options += [f"--wheel-dir={scratch.empty('pip-wheels')}", str(theirs)]
        peer.run(["sccache", "--zero-stats"])
        sample, _ = peer.run(*([str(it), "-m", "pip", "wheel", *options] for it in environments))
        stats = json.loads(peer.run(["sccache", "--show-stats", "--stats-format=json"])[1])["stats"]
        hits, misses = (Counter(stats[it]["counts"]) for it in ("cache_hits", "cache_misses"))
        return sample, hits + misses

    def gpuyard() -> dict[str, Sample]:
        kernel = _edit(ours)
        sample = gpuyard_wheel()
        _check(scratch.folder / "wheels", pythons, kernel)
        return {"gpuyard wheel": sample}

    def by_hand() -> dict[str, Sample]:
        kernel = _edit(theirs)
        sample, cached = pip_wheel()
        require(cached["CUDA"] == len(pythons), "each Python's kernel goes through sccache")
        _check(scratch.folder / "pip-wheels", pythons, kernel)
        return {"pip wheel, sccache": sample}

    peer.run(["sccache", "--start-server"])
    try:
        with ThreadPoolExecutor() as pool:  # not timed, so the two caches are filled side by side
            first = pool.submit(gpuyard_wheel)
            _, cached = pip_wheel()
            first.result()
        require(min(cached["C/C++"], cached["CUDA"]) >= len(pythons), "sccache has both sources")
        return interleave([gpuyard, by_hand], runs or _RUNS)
    finally:
        peer.run(["sccache", "--stop-server"])


def _checkout(scratch: Scratch, name: str) -> Path:
    built = shutil.ignore_patterns("build", "dist")
    folder = shutil.copytree(_EXAMPLE, scratch.empty(name), ignore=built, dirs_exist_ok=True)
    # No timed run compiles the binding, and optimising it six times would take minutes.
    setup, sources = folder / "setup.py", '"square.cu"]'
    flags = 'extra_compile_args={"cxx": ["-O0", "-g0"], "nvcc": []}'
    setup.write_text(setup.read_text().replace(sources, f"{sources}, {flags}"))
    return folder


def _borrow_torches(scratch: Scratch, store: Store, checkout: Path) -> list[tuple[Python, Path]]:
    """Link to the user's sites, which share NVIDIA's libraries, and keep no copy of them."""
    workspace = load_workspace(checkout)
    (version,), backend = workspace.config.wheel.torch, workspace.backend(_BACKEND)
    pythons = [find_python(name, workspace.catalog, store) for name in _PYTHONS]
    sites = [install_torch(version, python, backend, store) for python in pythons]
    (folder := Folders(scratch.home).sites).mkdir(parents=True, exist_ok=True)
    for site in sites:
        remove(folder / site.name)
        (folder / site.name).symlink_to(site)
    return list(zip(pythons, sites, strict=True))


def _peer(scratch: Scratch, checkout: Path) -> ByHand:
    """torch puts the sccache of PATH before both compilers."""
    peer = ByHand.with_toolchain(scratch, "by-hand", checkout, _BACKEND)
    path = [str(scratch.tool("sccache").parent), str(ninja_program().parent), peer.env["PATH"]]
    settings = {
        "PATH": os.pathsep.join(path),
        "SCCACHE_DIR": str(peer.folder / "cache"),
        "SCCACHE_SERVER_UDS": str(peer.folder / "cache.socket"),
        "SCCACHE_IDLE_TIMEOUT": "0",
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",  # torch's switch for sccache
    }
    return replace(peer, env={**peer.env, **settings})


def _environment(parent: Path, python: Python, site: Path) -> Path:
    """Return the Python of a new environment with pip, and the site's torch and setuptools."""
    executable = make_environment(python.executable, folder := parent / python.name)
    (site_packages(folder) / "torch.pth").write_bytes(bytes(site_packages(site)))
    shutil.copytree(pip.__path__[0], site_packages(folder) / "pip")
    return executable


def _edit(checkout: Path) -> bytes:
    name = f"edited_{time.time_ns()}"
    with (checkout / "square.cu").open("a") as file:
        file.write(f"__global__ void {name}() {{}}\n")
    return name.encode()


def _check(folder: Path, pythons: Sequence[Python], kernel: bytes) -> None:
    for python in pythons:
        tag = f"cp{python.name.replace('.', '')}"
        wheels = list(folder.glob(f"square-*-{tag}-{tag}-*.whl"))
        require(len(wheels) == 1, f"{folder.name} has one wheel for Python {python.name}")
        with zipfile.ZipFile(wheels[0]) as wheel:
            modules = [name for name in wheel.namelist() if name.endswith(".so")]
            own = f"square{python.extension_suffix}"
            require(modules == [own], f"{wheels[0].name} holds {own} and no other module")
            module = Path(wheel.extract(own, folder))
        require(kernel in module.read_bytes(), f"{wheels[0].name} holds the new kernel")
        require(list(map(str, read_binary(module).archs)) == [_ARCH], f"{own} is for {_ARCH}")
