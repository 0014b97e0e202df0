import pytest
from support.indexes import sha256

from gpuyard.errors import ConfigError, FetchError


def test_dependencies_are_solved_together(site, pin):
    site.channel(
        {
            "tool 1.0": ["__glibc >=2.17", "lib", "data"],
            "tool 2.0": [],
            "lib 1.9": [],
            "lib 1.10": [],
            "lib 2.0": [],
            "noarch/data 1": ["lib <2"],
        }
    )
    rows = pin(conda=("tool=1",))
    assert {name: row.registry.file for name, row in rows.items()} == {
        "tool": "linux-64/tool-1.0-0.conda",
        "lib": "linux-64/lib-1.10-0.conda",
        "data": "noarch/data-1-0.conda",
    }
    assert rows["tool"].needs == ("data", "lib")
    assert (rows["lib"].sha256, rows["lib"].license) == (sha256(b"lib 1.10"), "MIT")


def test_an_excluded_package_is_left_out_with_all_that_only_it_needs(site, pin):
    site.channel({"tool 1": ["python", "lib"], "python 3": ["absent"], "lib 1": []})
    assert set(pin(conda=("tool",), exclude=("py*",))) == {"tool", "lib"}


def test_the_parts_of_a_cuda_component_follow_its_plain_name(site, pin):
    site.channel(
        {
            "noarch/cuda-toolkit 12.8.1": ["cuda-nvcc-impl 12.8.*", "cuda-cudart", "nsight"],
            "cuda-nvcc-impl 12.8.93": ["cuda-nvcc-tools 12.8.93", "libgcc"],
            "cuda-nvcc-tools 12.8.93": ["cuda-nvvm-tools 12.8.93"],
            "cuda-nvcc-tools 12.9.86": [],
            "cuda-nvvm-tools 12.8.93": [],
            "cuda-cudart 12.8.90": [],
        }
    )
    rows = pin("cuda", "12.8", conda=("cuda-toolkit=12.8.1",))
    assert set(rows) == {"nvcc", "cuda-nvcc-impl", "nvvm", "cudart"}
    assert rows["nvcc"].needs == ("cuda-nvcc-impl", "nvvm", "cudart")
    assert rows["nvcc"].registry.file == "linux-64/cuda-nvcc-tools-12.8.93-0.conda"


@pytest.mark.parametrize(
    ("spec", "named"),
    [("tol", "tol"), ("tool=9", "tool"), ("tool", "absent"), ("tool[", "not a conda package")],
)
def test_what_cannot_be_solved_is_named(site, pin, spec, named):
    site.channel({"tool 1": ["absent"]})
    with pytest.raises(ConfigError, match=named):
        pin(conda=(spec,))


@pytest.mark.parametrize("name", ["repodata.json", "repodata.json.zst"])
def test_a_damaged_index_is_named(site, pin, name):
    site.channel({"tool 1": []})
    site.put(f"conda/linux-64/{name}", b"<html>")
    with pytest.raises(FetchError, match=f"{name} is not a conda index"):
        pin(conda=("tool",))


def test_headers_that_gpuyard_adds_are_left_out_where_they_are_not_served(site, pin):
    site.channel(
        {
            "noarch/cuda-toolkit 12.6.3": ["cuda-nvcc-tools", "cuda-cudart", "cuda-nvtx 12.6.*"],
            "noarch/cuda-version 12.6": [],
            "noarch/cuda-version 12.9": [],
            "cuda-nvcc-tools 12.6.85": ["cuda-version 12.6.*"],
            "cuda-cudart 12.6.77": [],
            "cuda-nvtx 12.6.77": [],
            "cuda-nvtx-dev 12.9.79": ["cuda-version >=12.9,<12.10.0a0"],
        }
    )
    assert set(pin("cuda", "12.6", conda=("cuda-toolkit=12.6.3",))) == {"nvcc", "cudart"}
