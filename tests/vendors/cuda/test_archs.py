import json
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.errors import ConfigError
from gpuyard.model.archs import parse_arch, resolve_archs
from gpuyard.model.workspace import load_workspace
from gpuyard.store.store import Store
from gpuyard.toolchain.prepare import prepare_toolchains
from gpuyard.toolchain.programs import cmake_program
from gpuyard.vendors.cuda import archs as cuda_archs


def resolve(written, version=(13, 2), native=()):
    archs = resolve_archs("cuda", version, [written], lambda vendor: native)
    return " ".join(map(str, archs))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("90", "sm_90"),
        ("9.0", "sm_90"),
        ("SM_90", "sm_90"),
        ("90-real", "sm_90"),
        ("90A", "sm_90a"),
        ("10.0f", "sm_100f"),
        ("90+ptx", "sm_90 compute_90"),
        ("90a+PTX", "sm_90a compute_90a"),
        ("compute_90", "compute_90"),
        ("90-virtual", "compute_90"),
        ("8.0;9.0a;12.0+PTX", "sm_80 sm_90a sm_120 compute_120"),
        ("120, 90a 90;;9.0", "sm_90 sm_90a sm_120"),
        ("80 90", "sm_80 sm_90"),
        ("80,90", "sm_80 sm_90"),
        ("80;90+PTX", "sm_80 sm_90 compute_90"),
        ("80-real 90", "sm_80 sm_90 compute_90"),
        ("All-Major", "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120 compute_120"),
    ],
)
def test_every_spelling_has_one_canonical_name(written, meant):
    assert resolve(written) == meant


def test_the_items_of_a_list_are_machine_code():
    archs = resolve_archs("cuda", (13, 2), ["80", 90], lambda vendor: ())
    assert list(map(str, archs)) == ["sm_80", "sm_90"]


@pytest.mark.sdk
def test_a_list_from_cmake_means_what_it_does_there(repo, home, monkeypatch):
    lists = ["80;90", "80-real;90", "75-virtual;90a", "80-real;100f;120-real", "90-real;90-virtual"]
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(p CUDA)"]
    for number, archs in enumerate(lists):
        lines += [f'set(CMAKE_CUDA_ARCHITECTURES "{archs}")', f"add_library(t{number} k.cu)"]
    files = {"gpuyard.toml": '[backend."cuda-13.2"]', "CMakeLists.txt": "\n".join(lines)}
    monkeypatch.chdir(repo.write(files | {"k.cu": ""}))
    workspace = load_workspace()
    [toolchain] = prepare_toolchains(workspace, [workspace.cell("cuda-13.2")], Store(home))
    settings = {
        "CUDA_COMPILER": toolchain.compilers["CUDA"],
        "CUDA_HOST_COMPILER": toolchain.compilers["CXX"],
        "CUDA_COMPILER_WORKS": "ON",
        "EXPORT_COMPILE_COMMANDS": "ON",
        "MAKE_PROGRAM": shutil.which("ninja"),
    }
    flags = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    subprocess.run([cmake_program(), "-GNinja", "-Bout", *flags], check=True)
    entries = json.loads((repo.root / "out/compile_commands.json").read_text())
    for archs, entry in zip(lists, sorted(entries, key=lambda entry: entry["output"]), strict=True):
        codes = ",".join(re.findall(r"code=\[(.*?)\]", entry["command"])).split(",")
        assert set(map(str, workspace.cell("cuda-13.2", archs).archs)) == set(codes)


def test_all_major_follows_the_toolkit():
    assert (
        resolve("all-major", (12, 9)) == "sm_50 sm_60 sm_70 sm_80 sm_90 sm_100 sm_120 compute_120"
    )


def test_native_is_checked_like_any_other_token():
    assert resolve("native 80", native=[parse_arch("sm_90")]) == "sm_80 sm_90"
    with pytest.raises(ConfigError, match="sm_70"):
        resolve("native", native=[parse_arch("sm_70")])


@pytest.mark.parametrize(
    "token",
    ["8.0a", "90f", "9", "85", "gfx90a", "sm_90-virtual", "compute_90+PTX", "9.0.1", "９０"],  # noqa: RUF001
)
def test_a_bad_token_is_named(token):
    with pytest.raises(ConfigError) as error:
        resolve(f"80;{token}")
    assert f'"{token}"' in error.value.message


def test_a_dropped_architecture_names_the_toolkit_that_has_it():
    with pytest.raises(ConfigError, match="CUDA 13 cannot compile for sm_70") as error:
        resolve("70;80;90")
    assert "cuda-12.9" in error.value.hint
    assert resolve("70 80 90", (12, 9)) == "sm_70 sm_80 sm_90"


def test_a_later_architecture_names_the_first_toolkit_that_has_it():
    with pytest.raises(ConfigError) as error:
        resolve("110", (12, 9))
    assert "cuda-13.0" in error.value.hint


def test_sm_107_comes_with_cuda_13_4():
    assert resolve("107f", (13, 4)) == "sm_107f"
    with pytest.raises(ConfigError) as error:
        resolve("107", (13, 3))
    assert "cuda-13.4" in error.value.hint


def test_a_family_target_beside_its_plain_one_is_refused():
    with pytest.raises(ConfigError, match="sm_100 and sm_100f"):
        resolve("100 100f")


def test_an_empty_list_is_not_taken_for_the_default():
    with pytest.raises(ConfigError, match="empty"):
        resolve(" ; ")


PLAIN = [arch for arch in cuda_archs.supported((13, 2)) if arch.suffix != "f"]


@given(st.lists(st.sampled_from(PLAIN), min_size=1), st.sampled_from([";", ",", " ", ", "]))
def test_no_token_is_dropped_or_merged(archs, separator):
    written = separator.join(arch.cmake.upper() for arch in archs)
    assert set(resolve(written).split()) == set(map(str, archs))


@given(st.text("0123456789.+-_afsmPTX;realvitucop ", max_size=12))
def test_any_text_is_refused_or_round_trips(text):
    try:
        names = resolve(text)
    except ConfigError:
        return
    assert resolve(names) == names
