import json
import shutil
import subprocess

from support.projects import library

from gpuyard.toolchain.programs import cmake_program

CONFIG = """
    [backend.cpu]
    build_types = ["Release", "Debug"]
    [package.a]
    [package.b]
    needs = ["a"]
    options = { TEXT = "${sourceDir} é", FLAG = true }
    [[include]]
    name = "ours"
    headers = ["ours.h"]
    vendored = "copies"
"""
CELL = "build/cpu-release"


def cmake(folder, *arguments):
    argv = [cmake_program(), *arguments]
    return subprocess.run(argv, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout


def compiled(path):
    return [entry["file"].rpartition("/")[2] for entry in json.loads(path.read_text())]


def test_an_editor_builds_from_the_presets_and_reads_the_commands(repo, cli, tmp_path):
    uses_a = 'find_package(a REQUIRED)\nmessage(STATUS "got ${TEXT} ${FLAG}")'
    repo.write({"gpuyard.toml": CONFIG, "copies/ours.h": ""} | library("a"))
    repo.write(library("b", cmake=uses_a, source="#include <ours.h>"))
    cli("presets", "--link", "cpu")
    cli("build", "cpu", "--build-type", "Release", "--no-cache")
    folder = repo.root / "packages/b"
    assert str(tmp_path) not in (folder / "CMakePresets.json").read_text()
    assert '"cpu-debug"' in cmake(folder, "--list-presets")
    assert "got ${sourceDir} é TRUE" in cmake(folder, "--preset", "cpu-release")
    cmake(folder, "--build", "--preset", "cpu-release")
    assert (repo.root / CELL / "editor/packages/b/libb.so").exists()
    assert compiled(repo.root / "compile_commands.json") == ["a.cpp", "b.cpp"]

    merged = repo.root / CELL / "compile_commands.json"
    before = merged.stat().st_ino
    cli("build", "cpu", "--build-type", "Release", "--no-cache")
    assert merged.stat().st_ino == before
    repo.write({"gpuyard.toml": "[package.a]"})
    cli("build", "cpu", "--no-cache")
    assert compiled(merged) == ["a.cpp"]


def test_a_failed_build_leaves_the_commands_too(repo, cli):
    repo.write({"gpuyard.toml": "[package.a]"} | library("a", source="not C++"))
    cli("build", "cpu", "--no-cache", code=5)
    assert compiled(repo.root / CELL / "compile_commands.json") == ["a.cpp"]


def test_what_a_user_wrote_or_edited_is_never_replaced(repo, cli):
    repo.write({"gpuyard.toml": CONFIG} | library("a") | library("b"))
    repo.write({"packages/a/CMakePresets.json": '{"version": 3}', "compile_commands.json": "[]"})
    assert "is not a link" in cli("presets", "--link", "cpu", code=2).stderr
    cli("presets")
    assert (repo.root / "packages/a/CMakePresets.json").read_text() == '{"version": 3}'
    assert '"cpu-debug"' in cmake(repo.root / "packages/a", "--list-presets")

    edited = repo.root / "packages/a/CMakeUserPresets.json"
    edited.write_text(text := edited.read_text().replace("Ninja", "Unix Makefiles"))
    repo.write({"gpuyard.toml": CONFIG.replace('"Debug"', '"RelWithDebInfo"')})
    assert "packages/a has presets of its own" in cli("presets").stderr
    assert edited.read_text() == text
    assert '"cpu-relwithdebinfo"' in cmake(repo.root / "packages/b", "--list-presets")


def test_a_newer_format_and_a_missing_package_are_refused(repo, cli):
    newer = '{"vendor": {"gpuyard": {"format": 2}}}'
    repo.write({"gpuyard.toml": CONFIG, "packages/a/CMakePresets.json": newer})
    repo.write(library("a") | library("b"))
    assert "newer gpuyard" in cli("presets", code=2).stderr
    shutil.rmtree(repo.root / "packages/b")
    assert "has no CMakeLists.txt" in cli("presets", code=2).stderr


def test_a_link_of_the_users_is_not_replaced(repo, cli):
    repo.write({"gpuyard.toml": "[backend.cpu]"})
    (link := repo.root / "compile_commands.json").symlink_to("build/mine/compile_commands.json")
    assert "move it away" in cli("presets", "--link", "cpu", code=2).stderr
    assert link.readlink().parent.name == "mine"
