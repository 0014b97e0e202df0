"""The manual's commands for AMD's own distributions, against imitations of their layouts."""

import re
import shlex

import pytest
from support.archives import Link, Program, archive
from support.indexes import ARCHIVE_KEY, serve
from support.recipes import ROOT
from support.rocm import fake_rocm

pytestmark = pytest.mark.slow
SECTION = (ROOT / "docs/rocm.md").read_text().partition("## AMD's own distributions")[2]
APT, TARBALL = re.findall(r"(?m)^gpuyard (lock .*)", SECTION.replace("\\\n", ""))


@pytest.fixture
def site(tmp_path):
    with serve(tmp_path / "site") as site:
        yield site


def members(tree, below=""):
    files = (path for path in tree.rglob("*") if path.is_file())
    return {f"./{below}{path.relative_to(tree)}": Program(path.read_bytes()) for path in files}


def lock(cli, command, site):
    cli(*shlex.split(re.sub(r"https://[^/]+", site.url, command)))


def toolkit(repo, cli, backend, more=""):
    repo.write({"gpuyard.toml": f'[backend."{backend}"]\narchs = "gfx90a"\n{more}'})
    return cli("env", backend, "--json").json["env"]


def test_the_apt_repository(repo, cli, site, tmp_path):
    tree = fake_rocm(tmp_path / "tree", "classic-6", (7, 1, 25424))
    files = members(tree, "opt/rocm-7.1.0/") | {"./opt/rocm-7.1.0/llvm": Link("lib/llvm")}
    names = re.findall(r"--apt (\S+)", APT)
    debs = {f"{name} 1": archive("deb", {f"./opt/rocm-7.1.0/share/{name}": b""}) for name in names}
    debs["hip-dev 1"] = archive("deb", files)
    # Ubuntu's own packages are not in AMD's repository.
    fields = dict.fromkeys(debs, "Depends: rocm-core, libc6, libstdc++-11-dev | libstdc++-12-dev")
    site.apt(fields, "rocm/apt/7.1/dists/noble", files=debs)
    repo.write({"gpuyard.toml": "", "rocm.gpg.key": str(ARCHIVE_KEY.extract_certificate())})
    lock(cli, APT, site)
    env = toolkit(repo, cli, "rocm-7.1")
    assert env["ROCM_PATH"].endswith("/opt/rocm-7.1.0")
    assert env["HIP_DEVICE_LIB_PATH"].endswith("/lib/clang/17/lib/amdgcn/bitcode")


def test_therocks_archive(repo, cli, site, tmp_path):
    tree = fake_rocm(tmp_path / "tree", "therock", (7, 12, 0))
    (tree / "include/hipblas").mkdir()
    (tree / "include/hipblas/hipblas.h").touch()
    site.put(re.search(r"https://[^/]+/(\S+)", TARBALL)[1], archive("tar.gz", members(tree)))
    repo.write({"gpuyard.toml": ""})
    lock(cli, TARBALL, site)
    env = toolkit(repo, cli, "rocm-7.12", '[package.a]\nlibs = ["hipblas"]')
    assert env["HIP_DEVICE_LIB_PATH"] == f"{env['ROCM_PATH']}/lib/llvm/amdgcn/bitcode"


def test_therocks_wheels_whose_development_tree_links_into_the_others(repo, cli, tmp_path):
    core = fake_rocm(tmp_path / "site-packages/_rocm_sdk_core", "therock", (7, 12, 0))
    devel = core.with_name("_rocm_sdk_devel")
    for path in filter(lambda path: path.is_file(), core.rglob("*")):
        (link := devel / path.relative_to(core)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    env = toolkit(repo, cli, "rocm-7.12", f'root = "{devel}"')
    assert (env["ROCM_PATH"], env["HIP_PATH"]) == (str(devel), str(devel))
