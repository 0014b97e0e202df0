"""What users stored with the last release works in place, with no download."""

import ctypes
import json
import os
import platform
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from released.needs import BACKENDS, archives
from released.record import DATA
from released.scenarios import Checkout

import gpuyard
from gpuyard.downloads import default_downloads
from gpuyard.model.workspace import load_workspace

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="recorded on x86-64")


@pytest.fixture
def upgraded(tmp_path):
    """A checkout and a store as the release left them."""
    with tarfile.open(DATA / "workspace.tar.xz") as tar:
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
def test_a_build_goes_on_in_place_and_offline(upgraded):
    before, prefix = stored(upgraded), upgraded.root / "build/cpu-release/prefix"
    assert (prefix / "share/extra.txt").exists()
    package = upgraded.root / "packages/core"
    for name, old, new in (
        ("core.cpp", "int answer() { return", 'extern "C" int answer() { return 1 +'),
        ("CMakeLists.txt", "install(FILES extra.txt DESTINATION share)", ""),
    ):
        (package / name).write_text((package / name).read_text().replace(old, new))
    assert upgraded.json("build cpu --offline")["prefix"] == str(prefix)
    assert ctypes.CDLL(str(prefix / "lib/libcore.so")).answer() == 43
    assert not (prefix / "share/extra.txt").exists(), "only the release installed it"
    assert stored(upgraded) == before
    assert upgraded.json("test cpu --offline")["passed"] == 1


def test_an_old_bundle_finds_its_sdk_in_a_new_store(upgraded):
    shutil.rmtree(upgraded.home)
    shutil.rmtree(upgraded.root / "build")
    upgraded.start("tests.pyz", code=1)
    upgraded.gpuyard("fetch-sdks --tests --offline", GPUYARD_MIRROR_ARCHIVES=upgraded.mirror())
    assert json.loads(upgraded.start("tests.pyz", "--json").stdout)["passed"] == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_unchanged_config_needs_no_new_archive(backend):
    released = json.loads((DATA / "archives.json").read_text())[backend]
    for case, needed in archives(backend, load_workspace, default_downloads).items():
        assert set(needed.split()) <= set(released[case].split()), f"{backend} {case}"
