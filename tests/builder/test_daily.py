"""One target, a setting for one run, `clean`, and a vendor's name for its backend."""

import subprocess

import pytest
from support.projects import library

from gpuyard.errors import ConfigError
from gpuyard.model.defines import parse_defines
from gpuyard.model.workspace import load_workspace

PROGRAMS = """
    find_package(base REQUIRED)
    add_executable(tool EXCLUDE_FROM_ALL tool.cpp)
    target_link_libraries(tool base)
"""
SHOW = """
    cmake_minimum_required(VERSION 3.25)
    project(show NONE)
    set(TEXT default CACHE STRING "")
    file(WRITE ${CMAKE_BINARY_DIR}/seen "${TEXT}|${OTHER}")
    install(FILES ${CMAKE_BINARY_DIR}/seen DESTINATION .)
"""


def test_a_target_is_built_with_what_it_needs_and_no_more(repo, cli):
    base = library("base", cmake="install(FILES base.cpp DESTINATION include)")
    repo.write(base | library("top", source="broken", cmake=PROGRAMS))
    repo.write({"packages/top/tool.cpp": "int base();\nint main() { return base() + 6; }"})
    repo.write({"gpuyard.toml": '[package]\nbase = {}\ntop.needs = ["base"]'})
    [artifact] = cli("build", "cpu", "--target", "tool", "--json").json["artifacts"]
    assert subprocess.run([artifact["path"]]).returncode == 7

    repo.write({"packages/base/base.cpp": "int base() { return 2; }"})
    assert "targets: tool (top); not installed" in cli("build", "cpu", "--target", "tool").stdout
    assert subprocess.run([artifact["path"]]).returncode == 8

    error = cli("build", "cpu", "--target", "tol", code=2).stderr
    assert '"tol" does not exist' in error and 'did you mean "tool"' in error
    cli("build", "cpu", "--target", "tool", "--package", "base", code=2)

    # The next whole build installs what the target's build only compiled.
    repo.write({"packages/top/top.cpp": "int top() { return 1; }"})
    cli("build", "cpu", "--target", "top")
    assert not (installed := repo.root / "build/cpu-release/prefix/lib/libtop.so").exists()
    cli("build", "cpu")
    assert installed.exists()


def test_a_define_holds_for_one_run(repo, cli):
    config = '[package.a]\npath = "."\noptions.OTHER = "config"'
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": SHOW})
    seen = repo.root / "build/cpu-release/prefix/seen"
    for flags, text in [
        ([], "default|config"),
        (["-D", 'TEXT=a=b "${c}" ]]', "-DOTHER:STRING=1"], 'a=b "${c}" ]]|1'),
        ([], "default|config"),
    ]:
        cli("build", "cpu", *flags)
        assert seen.read_text() == text


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("FAST", "USE_FOO=ON"),
        ("=1", "USE_FOO=ON"),
        ("CMAKE_BUILD_TYPE=Debug", "--build-type"),
        ("CMAKE_CUDA_ARCHITECTURES:STRING=90", "--archs"),
        ("CMAKE_CXX_COMPILER=clang++", "host_compiler"),
    ],
)
def test_a_define_that_cannot_work_names_the_way_out(word, hint):
    with pytest.raises(ConfigError) as raised:
        parse_defines([word])
    assert hint in raised.value.hint


def test_clean_removes_cells_and_nothing_else(repo, cli):
    config = '[backend."cuda-13.2"]\n[package.a]\npath = "."'
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": SHOW})
    cli("build", "cpu")
    repo.write({"build/cuda-13.2-sm_90-debug/.lock": "", "build/cpu-notes/mine": "kept"})
    cli("clean", "cdua", code=2)
    assert cli("clean", "cuda").stdout == "removed build/cuda-13.2-sm_90-debug\n"
    assert cli("clean", "--json").json["removed"] == [str(repo.root / "build/cpu-release")]
    assert [path.name for path in (repo.root / "build").iterdir()] == ["cpu-notes"]
    assert "1 built" in cli("build", "cpu").stdout


def test_a_vendors_name_stands_for_its_only_backend(repo):
    config = '[backend."cuda-13.2"]\narchs = ["90"]\n[backend."rocm-5.7"]\n[backend."rocm-6.4"]'
    workspace = load_workspace(repo.write({"gpuyard.toml": config}))
    assert workspace.cell("CUDA").name == "cuda-13.2-sm_90-release"
    with pytest.raises(ConfigError, match="several rocm backends") as raised:
        workspace.backend("rocm")
    assert "rocm-5.7, rocm-6.4" in raised.value.hint


@pytest.mark.sdk
def test_device_debugging_reaches_the_debug_cell_alone(repo, cli):
    config = """
        [backend."cuda-13.2"]
        archs = ["90"]
        build_types = ["Release", "Debug"]
        [package.a]
        options.CMAKE_CUDA_FLAGS_DEBUG = "-g -G"
    """
    repo.write({"gpuyard.toml": config} | library("a", language="CUDA"))
    cli("build", "cuda")
    debug, release = sorted(repo.root.glob("build/*/prefix/lib/liba.so"))
    sizes = [
        cli("audit", path, "--kernels", "--json").json["kernels"][0]["code_bytes"]
        for path in (debug, release)
    ]
    assert sizes[0] > sizes[1]  # -G turns the optimizer off; -g alone leaves device code as it is
