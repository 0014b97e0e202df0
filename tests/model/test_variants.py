import json

import pytest
import yaml

from gpuyard.ci.pipelines import Pipeline
from gpuyard.downloads import default_downloads
from gpuyard.editors.presets import write_presets
from gpuyard.errors import ConfigError
from gpuyard.model.workspace import load_workspace

CONFIG = """
[backend.cpu]
[backend."cuda-13.2"]
archs = ["90"]

[package.a]
options = { CHECKS = false, OTHER = 1 }

[variant.checked]
backends = ["cpu"]
flags = ["-D_GLIBCXX_ASSERTIONS"]
options = { CHECKS = true }
host_compiler = "clang/22"

[variant.coverage]
backends = ["cuda"]
flags = ["-O1"]
"""


@pytest.fixture
def workspace(repo):
    return load_workspace(repo.write({"gpuyard.toml": CONFIG, "packages/a/CMakeLists.txt": ""}))


def test_a_variant_is_a_cell_with_its_own_folder_options_and_compiler(workspace):
    [plain], checked = workspace.cells("cpu"), workspace.cell("cpu", variant="Checked")
    assert workspace.cell_folder(plain).name == "cpu-release"
    assert workspace.cell_folder(checked).name == "cpu-release-checked"
    assert (plain.backend.host_compiler, checked.backend.host_compiler) == ("", "clang/22")
    [package] = workspace.packages(checked.backend)
    assert package.options_for(checked, None) == {"CHECKS": True, "OTHER": 1}
    assert package.options_for(plain, None) == {"CHECKS": False, "OTHER": 1}
    assert "clang" in {request.sdk.name for request in default_downloads(workspace).sdks}


def test_any_backend_takes_any_variant_and_a_table_adds_to_a_built_in_one(workspace):
    assert workspace.cell("cuda", variant="asan").name == "cuda-13.2-sm_90-release-asan"
    flags = workspace.cell("cpu", variant="coverage").variant.flags
    assert (flags[0], flags[-1]) == ("--coverage", "-O1")


def test_presets_have_the_variants_of_the_matrix(workspace):
    [file] = write_presets(workspace).written
    assert [preset["name"] for preset in json.loads(file.read_text())["configurePresets"]] == [
        *("cpu-release", "cpu-release-checked"),
        *("cuda-13.2-sm_90-release", "cuda-13.2-sm_90-release-coverage"),
    ]


@pytest.mark.parametrize("provider", ["github", "gitlab"])
def test_pipelines_build_and_test_variants_and_never_release_them(workspace, provider):
    text = Pipeline(workspace, provider).write()[0].read_text()
    document = yaml.safe_load(text)
    jobs = document.get("jobs", document)
    assert "gpuyard test cpu --build-type=Release --variant=checked" in str(
        jobs["build-cpu-release-checked"]
    )
    assert "build/cuda-13.2-sm_90-release-coverage/coverage" in text
    assert {name for name in jobs if name.startswith("release-")} == {
        "release-cpu-release",
        "release-cuda-13_2-sm_90-release",
    }


def test_an_unknown_variant_is_refused_with_the_nearest(workspace):
    with pytest.raises(ConfigError, match='--variant: unknown variant "asn"') as raised:
        workspace.cells("cpu", variant="asn")
    assert "asan" in raised.value.hint


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[variant."../up"]\nflags = ["-g"]', "cannot be part of a cell's name"),
        ("[variant.ASan]", "cannot be part of a cell's name"),
        ('[variant.my-relocatable]\nflags = ["-g"]', 'uses "relocatable"'),
        ('[variant.asn]\nbackends = ["cpu"]', "changes nothing"),
        ('[variant.x]\nflags = ["-g -O1"]', "not one plain flag"),
        ('[variant.x]\nflags = ["-DA=$(date)"]', "not one plain flag"),
        ('[variant.x]\nflags = "-g"', "variant.x.flags"),
        ('[variant.x]\nflag = ["-g"]', 'unknown key "flag"'),
        ('[variant.asan]\nbackends = ["rocm"]', 'unknown vendor or backend "rocm"'),
        ('[variant.x]\noptions = { "-DA" = 1 }', "not the name of a CMake variable"),
        ('[variant.x]\noptions = { CMAKE_BUILD_TYPE = "Debug" }', "the cell decides"),
    ],
)
def test_a_bad_table_is_refused(repo, table, message):
    with pytest.raises(ConfigError, match=message):
        load_workspace(repo.write({"gpuyard.toml": f"[backend.cpu]\n{table}\n"}))
