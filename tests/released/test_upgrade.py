"""The store, lock file, config and bundle that each release wrote still open."""

import ctypes
import json
import os
import platform
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from released.record import DATA
from released.scenarios import Checkout

import gpuyard
from gpuyard.model.workspace import load_workspace
from gpuyard.toolchain.needs import sdk_requests
from gpuyard.toolchain.programs import cmake_program

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="recorded on x86-64")


@pytest.fixture(params=["03fd2e5", "03b8eed"])
def upgraded(request, tmp_path):
    """A checkout and a store as the release left them."""
    with tarfile.open(DATA / f"workspace-{request.param}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="tar")
    places = {
        "@TOP@": tmp_path,
        "@SOURCE@": Path(gpuyard.__file__).parent,
        "@VENV@": sys.prefix,
        "@PYTHON@": sys.base_prefix,
    }

    def filled(content):
        for placeholder, place in places.items():
            content = content.replace(placeholder.encode(), os.fsencode(place))
        return content

    for path in list(tmp_path.rglob("*")):
        if path.is_symlink():
            target = filled(bytes(path.readlink()))
            path.unlink()
            path.symlink_to(os.fsdecode(target))
        elif path.is_file() and filled(content := path.read_bytes()) != content:
            status = path.stat()
            path.write_bytes(filled(content))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return Checkout(sys.executable, tmp_path)


def stored(checkout):
    return [sorted(checkout.home.glob(f"{kind}/*")) for kind in ("archives", "trees", "prefixes")]


def test_the_store_and_the_lock_file_open_whole(upgraded):
    before, lock = stored(upgraded), (upgraded.root / "gpuyard.lock").read_bytes()
    fetched = upgraded.json("fetch-sdks --tests --offline")["sdks"]
    assert sorted(Path(sdk["path"]) for sdk in fetched) == before[2]
    checked = upgraded.json("verify-sdks --offline")
    assert (checked["damaged"], checked["files"] > 0) == ([], True)
    upgraded.gpuyard("gc --days 0")
    assert stored(upgraded) == before
    assert (upgraded.root / "gpuyard.lock").read_bytes() == lock
    info = upgraded.json("sdk-info mysdk")
    assert (info["strip_prefix"], info["license"], len(info["urls"])) == ("top", "MIT", 1)


@pytest.mark.slow
def test_a_checkout_with_an_old_build_folder_builds(upgraded):
    source = upgraded.root / "packages/core/core.cpp"
    source.write_text(
        source.read_text().replace("int answer() { return", 'extern "C" int answer() { return 1 +')
    )
    prefix = Path(upgraded.json("build cpu --offline --no-cache")["prefix"])
    assert ctypes.CDLL(str(prefix / "lib/libcore.so")).answer() == 43


def test_an_old_bundle_finds_its_sdk_in_a_new_store(upgraded):
    shutil.rmtree(upgraded.home)
    shutil.rmtree(upgraded.root / "build")
    upgraded.env["REAL_CMAKE_BIN"] = cmake_program().parent  # see record.forward_cmake
    upgraded.start("tests.pyz", code=1)
    upgraded.gpuyard("fetch-sdks --tests --offline", GPUYARD_MIRROR_ARCHIVES=upgraded.mirror())
    assert json.loads(upgraded.start("tests.pyz", "--json").stdout)["passed"] == 1


@pytest.mark.parametrize("file", ["gpuyard.lock", "gpuyard.toml"])
def test_a_row_that_was_fetched_when_possible_is_always_fetched(repo, file):
    rows = "".join(
        f'[[sdk]]\nname = "rocm"\nversion = "9.9"\ncomponent = "{component}"\nwhen = "{when}"\n'
        f'urls = ["https://example.invalid/{component}.tar.gz"]\nsha256 = "{digit * 64}"\n'
        for digit, component, when in [
            ("1", "hipcc", ""),
            ("2", "llvm", "possible"),
            ("3", "rccl", "named"),
        ]
    )
    repo.write({"gpuyard.toml": "", file: "format = 1\n" * (file == "gpuyard.lock") + rows})
    workspace = load_workspace(repo.root)
    request = sdk_requests(workspace, workspace.backend("rocm-9.9"))["rocm"]
    assert {row.component for row in request.sdk.rows} == {"hipcc", "llvm"}
