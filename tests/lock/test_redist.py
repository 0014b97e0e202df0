import json

import pytest

from gpuyard.errors import ConfigError, FetchError
from gpuyard.lock.pinning import remarks
from gpuyard.model.catalog import Catalog
from gpuyard.model.cells import Backend
from gpuyard.vendors.cuda.toolkit import VENDOR

KEYS = ["cuda_nvcc", "cuda_cudart", "libnvvm", "cuda_crt", "libnew"]


@pytest.mark.parametrize("cccl", ["cuda_cccl", "cccl"])
def test_keys_become_components_under_either_name_of_cccl(site, pin, cccl):
    rows = pin("cuda", "13.3", redist=site.redist([*KEYS, cccl]))
    assert set(rows) == {"nvcc", "cudart", "nvvm", "crt", "cccl", "libnew"}
    assert rows["nvcc"].needs == ("nvvm", "crt", "cudart", "cccl")
    stem = f"{cccl}-linux-x86_64-13.3.1-archive"
    assert rows["cccl"].urls == (f"{site.url}/redist/{cccl}/{stem}.tar.xz",)
    assert rows["cccl"].strip_prefix == stem


def test_what_an_archive_holds_besides_its_own_component_is_not_lacking(site, pin):
    rows = list(pin("cuda", "13.3", redist=site.redist([*KEYS, "libcurand"])).values())
    (remark,) = remarks([], rows)
    assert "cublas-static" in remark
    assert "cuda-driver" not in remark and "curand" not in remark
    catalog, backend = Catalog(locked=rows), Backend("cuda", "13.3")
    request = VENDOR.toolkit(backend, ["cuda-driver", "curand-static"], catalog)
    assert {row.component for row in request.sdk.rows} == {row.component for row in rows} - {
        "libnew"
    }


def test_arm_means_servers(site, pin):
    url = site.redist(KEYS, "linux-sbsa")
    rows = pin("cuda", "13.3", redist=url, platforms=("linux-aarch64",))
    assert "linux-sbsa" in rows["nvcc"].urls[0]
    with pytest.raises(ConfigError, match="no files for linux-x86_64") as error:
        pin("cuda", "13.3", redist=url)
    assert "linux-sbsa" in error.value.hint


def test_the_toolkit_selects_a_variant(site, pin):
    variants = {
        f"cuda{major}": {"relative_path": f"cudnn_cuda{major}.tar.xz", "sha256": digit * 64}
        for major, digit in [(12, "2"), (13, "3")]
    }
    index = {"cudnn": {"version": "9.1", "cuda_variant": ["12", "13"], "linux-x86_64": variants}}
    url = site.put("redistrib.json", json.dumps(index).encode())
    row = pin("cudnn", redist=url, toolkit="13.2")[""]
    assert (row.sha256, row.toolkit) == ("3" * 64, "13.2")
    with pytest.raises(ConfigError, match="cuda12, cuda13"):
        pin("cudnn", redist=url)


@pytest.mark.parametrize(
    "text",
    [
        "<html>",
        "[]",
        '{"a": ' * 100_000,
        '{"a": {"linux-x86_64": 5}}',
        '{"a": {"linux-x86_64": {"relative_path": "a.zip"}}}',
    ],
    ids=["page", "list", "nested", "number", "no hash"],
)
def test_what_is_not_an_index_is_named(site, pin, text):
    with pytest.raises(FetchError, match=r"bad\.json is not a redistrib index"):
        pin(redist=site.put("bad.json", text.encode()))


def test_a_row_is_never_pinned_without_a_hash(site, pin):
    index = {"a": {"version": "1", "linux-x86_64": {"relative_path": "a.zip", "sha256": ""}}}
    with pytest.raises(FetchError, match="no sha256 for a"):
        pin(redist=site.put("bad.json", json.dumps(index).encode()))
