import time
from pathlib import Path

import pytest
from support.projects import library


def violations(cli, *args, code=6):
    found = cli("check-includes", *args, "--json", code=code).json["violations"]
    return {(v["rule"], Path(v["source"]).name, Path(v["header"]).name) for v in found}


def test_a_header_outside_its_sources_is_named_with_the_rule(repo, cli):
    rule = 'name = "trt-in-plugin"\nheaders = ["NvInfer*.h"]\nonly = ["packages/plugin/"]'
    # Through another header and a macro, where no scan of the source would find it.
    source, cmake = "#include <wrapper.h>", "include_directories(../../shared)"
    repo.write(
        {
            "gpuyard.toml": f"[package.plugin]\n[package.app]\n[[include]]\n{rule}",
            "shared/wrapper.h": '#define TRT "NvInfer.h"\n#include TRT',
            "shared/NvInfer.h": "",
            **library("plugin", source=source, cmake=cmake),
            **library("app", source=source, cmake=cmake),
        }
    )
    assert (
        'packages/app/app.cpp opened shared/NvInfer.h, against rule "trt-in-plugin"'
        in cli("check-includes", "cpu", code=6).stderr
    )
    assert violations(cli, "cpu") == {("trt-in-plugin", "app.cpp", "NvInfer.h")}
    repo.write({"packages/app/app.cpp": "#if 0\n#include <NvInfer.h>\n#endif"})
    assert cli("check-includes", "cpu", "--json").json["uses"] == {"trt-in-plugin": 1}


def test_the_vendored_copy_goes_first_and_any_other_is_caught(repo, cli):
    rules = """
        [package.cub]
        [[include]]
        name = "own-cub"
        headers = ["cub/"]
        vendored = "vendor"
        [[include]]
        name = "from-sdk"
        headers = ["cufft.h"]
        sdk = true
    """
    source = "#include <cub/cub.h>\n#include <cub/more.h>\n#include <cufft.h>\n#include <own.h>"
    repo.write(
        {
            "gpuyard.toml": rules,
            "vendor/cub/cub.h": "",
            "other/cub/cub.h": "#error the vendored copy must win",
            "other/cub/more.h": "",
            "other/cufft.h": "",
            "packages/cub/own.h": "",
            **library(
                "cub", source=source, cmake="target_include_directories(cub PRIVATE ../../other .)"
            ),
        }
    )
    assert violations(cli, "cpu") == {
        ("own-cub", "cub.cpp", "more.h"),
        ("from-sdk", "cub.cpp", "cufft.h"),
    }


def test_a_rule_that_cannot_fail_is_refused(repo, cli):
    repo.write({"gpuyard.toml": '[[include]]\nname = "idle"\nheaders = ["a.h"]'})
    assert 'include "idle": it forbids nothing' in cli("check-includes", "cpu", code=2).stderr


@pytest.mark.sdk
def test_nvcc_takes_vendored_cub_and_another_toolkit_is_caught(repo, cli, tmp_path):
    other = tmp_path / "cuda-11" / "include"
    other.mkdir(parents=True)
    (other / "cuda_runtime.h").touch()
    (other / "npp.h").touch()
    source = f'#include <cub/cub.cuh>\n#include "{other}/npp.h"\n__global__ void a() {{ OURS; }}'
    rule = 'name = "own-cub"\nheaders = ["cub/"]\nvendored = "vendor"'
    repo.write(
        {
            "gpuyard.toml": f"[package.a]\n[[include]]\n{rule}",
            "vendor/cub/cub.cuh": "#define OURS",
            **library("a", language="CUDA", source=source),
        }
    )
    assert violations(cli, "cuda-13.2", "--archs=90") == {("pinned-toolkit", "a.cu", "npp.h")}


@pytest.mark.sdk
def test_cached_device_code_names_no_earlier_prefix(repo, cli):
    source = f"__global__ void a(long* x) {{ *x = {time.time_ns()}; }}"  # not cached yet
    repo.write(library("a", language="CUDA", source=source))
    # Each list of libraries has a prefix of its own, with the same compiler in it.
    for libs in ("[]", '["profiler-api"]'):
        repo.write({"gpuyard.toml": f"[package.a]\nlibs = {libs}"})
        assert violations(cli, "cuda-13.2", "--archs=90", code=None) == set()
