"""CUDA's wheels from the user's package index, with every cache empty."""

import json
import os
import sys
from pathlib import Path

from benchmarks.results import Sample, Series
from benchmarks.scratch import BIN, Scratch
from benchmarks.timing import interleave, require, timed
from gpuyard.downloads import named_downloads
from gpuyard.model.workspace import load_workspace
from gpuyard.store.download.registries import pypi_indexes

_BACKEND = "cuda-13.2"
_RUNS = 7
_INSTALLERS = {
    "uv": [str(BIN / "uv"), "pip", "install", "--no-config", "--python", sys.executable],
    "pip": [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--no-compile"],
}
_AS_AN_EXPERT = ["--require-hashes", "--no-deps", "--requirement", "wheels.txt"]


def measure(scratch: Scratch, runs: int | None) -> Series:
    checkout = scratch.checkout("checkout")
    toolkit = named_downloads(load_workspace(checkout), [_BACKEND], compiler=False).sdks[0]
    rows = toolkit.sdk.rows
    pins = [
        f"{row.registry.package}=={row.release} --hash=sha256:{row.sha256}\n"
        for row in rows
        if row.registry
    ]
    (checkout / "wheels.txt").write_text("".join(pins))
    # One index for all, and no local folder of wheels for any.
    index = pypi_indexes({})[0]
    env = {
        name: value
        for name, value in scratch.env.items()
        if not name.startswith(("PIP_", "GPUYARD_")) or name == "PIP_CERT"
    }
    env |= dict.fromkeys(["GPUYARD_MIRROR_PYPI", "PIP_INDEX_URL", "UV_DEFAULT_INDEX"], index)
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    unpacked: dict[str, set[tuple[str, int]]] = {}

    def gpuyard() -> dict[str, Sample]:
        home = {"GPUYARD_HOME": str(scratch.folder / "fetched")}
        fetch = [str(BIN / "gpuyard"), "fetch-sdks", "--json"]
        # The peers fetch no cache tools, so these are there before the clock starts.
        timed([*fetch, "--only=ccache"], cwd=checkout, env=scratch.env | home)
        sample, printed = timed(
            [*fetch, f"--only={_BACKEND}", "--no-compiler"], cwd=checkout, env=env | home
        )
        unpacked["gpuyard"] = _sizes(Path(json.loads(printed)["sdks"][0]["path"]))
        scratch.empty("fetched")
        return {"gpuyard": sample}

    def installer(name: str) -> dict[str, Sample]:
        # All on one file system, so that they link and rename where they would otherwise copy.
        folder = scratch.folder / "fetched"
        places = {"UV_CACHE_DIR": str(folder / "cache"), "TMPDIR": str(folder)}
        argv = [*_INSTALLERS[name], *_AS_AN_EXPERT, "--target", str(folder / "site")]
        sample, _ = timed(argv, cwd=checkout, env=env | places)
        unpacked[name] = _sizes(folder / "site" / rows[0].strip_prefix)
        scratch.empty("fetched")
        return {name: sample}

    scratch.empty("fetched")
    turns = [gpuyard, lambda: installer("uv"), lambda: installer("pip")]
    series = interleave(turns, runs or _RUNS)
    require(len(pins) == len(rows), "every part of the toolkit is a wheel")
    for name in _INSTALLERS:
        same = set() < unpacked[name] <= unpacked["gpuyard"]
        require(same, f"gpuyard unpacks every file that {name} does")
    return series


def _sizes(tree: Path) -> set[tuple[str, int]]:
    """By name alone, since gpuyard moves the CMake configs to where CMake looks."""
    return {(f.name, f.stat().st_size) for f in tree.rglob("*") if f.is_file()}
