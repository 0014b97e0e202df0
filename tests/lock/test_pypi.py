import pytest
from support.indexes import zipped

from gpuyard.errors import ConfigError, FetchError
from gpuyard.lock.pinning import remarks
from gpuyard.model.catalog import Catalog

ARM = "py3-none-manylinux_2_27_aarch64"


@pytest.fixture
def toolkit(site):
    for package in ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-runtime", "nvidia-nvjitlink"):
        for version in ("13.3.1", "13.4.0"):
            site.wheel(package, version)
            site.wheel(package, version, ARM)
    site.wheel("nvidia-cufft", "12.3")
    requirements = [
        "nvidia-cuda-nvcc==13.3.1.*; extra == 'nvcc'",
        "nvidia-nvvm==13.3.1.*; extra == 'nvcc'",
        "nvidia-cuda-runtime==13.3.1.*; extra == 'nvcc'",
        "nvidia-nvjitlink<14,>=13.3.1; extra == 'cufft'",
        "nvidia-cufft==12.3.*; platform_machine == 'x86_64' and extra == 'cufft'",
        "nvidia-not-in-our-table==1; extra == 'cufft'",
    ]
    site.wheel_set("cuda-toolkit", "13.3.1", requirements, ["nvcc", "cufft"])


def test_a_set_gives_its_own_release_of_each_component(toolkit, pin):
    rows = pin("cuda", "13.3", pypi=("cuda-toolkit==13.3.1",))
    assert {name: row.release for name, row in rows.items()} == {
        "nvcc": "13.3.1",
        "nvvm": "13.3.1",
        "cudart": "13.3.1",
        "nvjitlink": "13.3.1",
        "cufft": "12.3",
    }
    assert rows["nvcc"].needs == ("nvvm", "cudart")
    assert {row.strip_prefix for row in rows.values()} == {"nvidia/cu13"}


def test_extras_select_part_of_a_set(toolkit, pin):
    assert set(pin("cuda", "13.3", pypi=("cuda-toolkit[nvcc]",))) == {"nvcc", "nvvm", "cudart"}


def test_another_platform_gets_its_wheels_and_markers(toolkit, pin):
    rows = pin("cuda", "13.3", pypi=("cuda-toolkit",), platforms=("Linux-AArch64",))
    assert "cufft" not in rows
    assert rows["nvcc"].platform == "linux-aarch64"
    assert rows["nvcc"].registry.file.endswith("aarch64.whl")


def test_a_named_wheel_wins_over_the_set_and_may_be_outside_the_table(site, toolkit, pin):
    site.wheel("nvidia-new", "13.1")
    rows = pin("cuda", "13.3", pypi=("cuda-toolkit", "nvidia-nvjitlink", "nvidia-new"))
    assert (rows["nvjitlink"].release, rows["nvidia-new"].release) == ("13.4.0", "13.1")


@pytest.mark.parametrize("named", [("nvidia-npp",), ("cuda-toolkit", "nvidia-npp")])
def test_one_more_component_keeps_the_rest(site, toolkit, pin, named):
    site.wheel("nvidia-npp", "13.1")
    before = Catalog().resolve("cuda", "13.3", platform="linux-x86_64").rows
    rows = pin("cuda", "13.3", pypi=named, to=before)
    assert set(rows) == {row.component for row in before} >= {"cuda-driver", "sanitizer"}
    assert rows["npp"].release == "13.1"
    assert rows["cuda-driver"] in before
    assert "sanitizer" not in pin("cuda", "13.3", pypi=named, to=before, exclude=("*sanitizer*",))


def test_a_version_alone_takes_each_component_from_where_it_is_served(site, toolkit, pin):
    site.channel(
        {
            "noarch/cuda-driver-dev_linux-64 13.3.5": ["cuda-version >=13.3,<13.4.0a0"],
            "noarch/cuda-driver-dev_linux-64 13.4.5": ["cuda-version >=13.4,<13.5.0a0"],
            "cuda-nvml-dev 13.1.5": ["cuda-version >=13.1,<13.2.0a0"],
            "libcufft-static 12.1": ["cuda-version >=13.1,<13.2.0a0"],
        }
    )
    for package in ("nvidia-nvtx-cu12", "nvidia-cuda-sanitizer-api", "nvidia-cuda-opencl"):
        site.wheel(package, "1")
    rows = pin("cuda", "13.3")
    releases = [rows[name].release for name in ("nvcc", "cuda-driver", "nvml")]
    assert releases == ["13.3.1", "13.3.5", "13.1.5"]
    (remark,) = remarks([], list(rows.values()))
    lacking = remark.partition(" lacks ")[2].partition(":")[0].split(", ")
    assert {"cufft-static", "cublas", "sanitizer"} <= set(lacking)
    assert not set(rows) & set(lacking)


def test_a_toolkit_without_a_compiler_is_refused(toolkit, pin):
    with pytest.raises(ConfigError, match="no nvcc") as error:
        pin("cuda", "13.3", pypi=("cuda-toolkit[cufft]",))
    assert "--conda" in error.value.hint


def test_yanked_and_early_releases_are_taken_only_by_name(site, pin):
    site.wheel("lib", "1.9")
    site.wheel("lib", "1.10")
    site.wheel("lib", "2.0", yanked=True)
    site.wheel("lib", "3.0rc1")
    taken = [pin(pypi=(text,))[""].release for text in ("lib", "lib==2.0", "lib==3.0rc1")]
    assert taken == ["1.10", "2.0", "3.0rc1"]


def test_each_python_gets_a_component(site, pin):
    site.wheel("tensorrt-lean-cu13-libs", "11.4")
    for python in ("cp310-none", "cp313-cp313", "cp313-cp313t"):
        site.wheel("tensorrt-lean-cu13-bindings", "11.4", f"{python}-manylinux_2_28_x86_64")
    wheels = ("tensorrt-lean-cu13-libs", "tensorrt-lean-cu13-bindings")
    rows = pin("tensorrt-lean", pypi=wheels, exclude=("*-cp310",))
    assert {name: row.needs for name, row in rows.items()} == {
        "libs": (),
        "bindings-cp313": ("libs",),
        "bindings-cp313t": ("libs",),
    }


def test_a_pure_wheel_with_files_is_pinned_and_not_taken_for_a_set(site, pin):
    data = zipped({"headers/a.h": "", "lib-1.dist-info/METADATA": "Requires-Dist: absent"})
    digest = site.wheel("lib", "1", "py3-none-any", data=data)
    assert pin(pypi=("lib",))[""].sha256 == digest


def test_a_wheel_is_hashed_when_its_index_gives_no_hash(site, pin):
    digest = site.wheel("lib", "1", unhashed=True)
    assert pin(pypi=("lib",))[""].sha256 == digest


def test_a_set_that_differs_from_its_hash_is_refused(site, toolkit, pin):
    site.put("pypi/cuda-toolkit/cuda_toolkit-13.3.1-py3-none-any.whl", zipped({"a": ""}))
    with pytest.raises(FetchError, match="differs"):
        pin("cuda", "13.3", pypi=("cuda-toolkit",))


def test_an_unknown_version_lists_those_of_the_platform(site, pin):
    site.wheel("lib", "1.0")
    site.wheel("lib", "2.0", ARM)
    with pytest.raises(ConfigError, match=r"no wheel of lib==2\.0") as error:
        pin(pypi=("lib==2.0",))
    assert error.value.hint.endswith(": 1.0")


def test_an_unknown_package_is_named(pin):
    with pytest.raises(FetchError, match="no index has absent"):
        pin(pypi=("absent",))
