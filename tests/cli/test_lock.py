import subprocess
import sys
from pathlib import Path

import pytest
from support.archives import archive
from support.indexes import serve, tarred
from support.projects import library

from gpuyard.model.workspace import load_workspace
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store

KEYS = ["cuda_nvcc", "cuda_cudart", "libnvvm", "cuda_crt", "cccl", "libcufft"]


@pytest.fixture
def site(tmp_path):
    with serve(tmp_path / "site") as site:
        yield site


def test_a_new_cuda_becomes_a_backend_that_the_config_may_already_name(repo, cli, site, home):
    repo.write({"gpuyard.toml": '[backend."cuda-13.3"]\narchs = ["90"]'})
    assert "cufft" in cli("lock", "cuda", "13.3", "--redist", site.redist(KEYS)).stdout

    workspace = load_workspace(repo.root)
    assert workspace.backend("cuda-13.3").version == "13.3"
    assert workspace.catalog.default_version("cuda") == "13.2"
    sdk = workspace.catalog.resolve("cuda", "13.3", components=["nvcc"])
    (prefix,) = Store(home).fetch([PrefixRequest(sdk)])
    assert {path.stem for path in (prefix / "include").iterdir()} == set(KEYS) - {"libcufft"}


def test_locking_a_built_in_version_leaves_none_of_its_rows(repo, cli, site):
    repo.write({"gpuyard.toml": ""})
    cli("lock", "cuda", "12.9", "--redist", site.redist(KEYS))
    rows = load_workspace(repo.root).catalog.resolve("cuda", "12.9").rows
    assert [row.urls[0].startswith(site.url) for row in rows if row.urls] == [True] * len(rows)


def test_wheels_come_from_the_configs_mirror_which_is_not_recorded(repo, cli, site):
    repo.write({"gpuyard.toml": f'[mirrors]\npypi = "{site.mirrors["pypi"]}"', "sub/a": ""})
    site.wheel("one", "1", "py3-none-any")
    site.wheel("two", "2", "py3-none-any")
    cli("lock", "pair", "1.0", "--pypi", "one", "--pypi", "two==2", cwd=repo.root / "sub")
    assert site.url not in (repo.root / "gpuyard.lock").read_text()
    (sdk,) = cli("fetch-sdks", "--only", "pair", "--json").json["sdks"]
    assert {path.name for path in Path(sdk["path"]).rglob("*.txt")} == {"one.txt", "two.txt"}


def test_a_failure_leaves_the_lock_file_as_it_was(repo, cli, site):
    repo.write({"gpuyard.toml": ""})
    cli("lock", "mine", "1", "--url", site.put("a.tar.xz", tarred({"a": ""})))
    before = (repo.root / "gpuyard.lock").read_bytes()
    assert "404" in cli("lock", "mine", "1", "--url", f"{site.url}/absent", code=3).stderr
    assert (repo.root / "gpuyard.lock").read_bytes() == before


def test_offline_is_obeyed(repo, cli, site):
    repo.write({"gpuyard.toml": ""})
    url = site.put("a.tar.xz", tarred({"a": ""}))
    done = cli("lock", "mine", "1", "--url", url, env={"GPUYARD_OFFLINE": 1}, code=3)
    assert "GPUYARD_OFFLINE" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("top", ["usr", "opt/own-1.0"])
def test_the_config_file_in_a_deb_is_found_without_strip_prefix(repo, cli, site, top):
    files = {
        f"{top}/include/own.h": b"",
        f"{top}/lib/cmake/own/own-config.cmake": b"add_library(own::theirs INTERFACE IMPORTED)",
        "usr/share/doc/own/copyright": b"",
    }
    repo.write({"gpuyard.toml": ""})
    cli("lock", "own", "1", "--url", site.put("own.deb", archive("deb", files)))
    cmake = "find_package(own REQUIRED)\ntarget_link_libraries(a PRIVATE own::theirs)"
    repo.write({"gpuyard.toml": '[package.a]\nlibs = ["own"]', **library("a", cmake=cmake)})
    cli("build", "cpu")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--sources", "has no default backend"),
        ("mine 1", "exactly one kind of index"),
        ("--sources --url x", "--sources takes only"),
    ],
)
def test_invoke_takes_either_a_name_and_a_version_or_sources(repo, words, complaint):
    repo.write({"gpuyard.toml": "", "tasks.py": "from gpuyard.tasks import namespace"})
    argv = [sys.executable, "-m", "invoke", "lock", *words.split()]
    done = subprocess.run(argv, cwd=repo.root, capture_output=True, text=True)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
