"""The prefix holds what the install steps wrote, however they wrote it."""

import subprocess
import tarfile
from pathlib import Path

import pytest

from gpuyard.toolchain.programs import cmake_program

PREFIX = "build/cpu-release/prefix"
DATA = "cmake_minimum_required(VERSION 3.25)\nproject(data NONE)\n"
SUPERBUILD = f"""{DATA}
    include(ExternalProject)
    ExternalProject_Add(dep SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/dep
      CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${{CMAKE_INSTALL_PREFIX}})
"""


def installing(folder, name, text=""):
    lists = DATA + f"install(FILES {name} DESTINATION share)"
    return {f"packages/{folder}/CMakeLists.txt": lists, f"packages/{folder}/{name}": text}


def shared(repo):
    return {path.name: path.read_text() for path in (repo.root / PREFIX).glob("share/*")}


def built(cli):
    [cell] = cli("build", "cpu", "--json", "--jobs", 3).json["cells"]
    return {package["name"] for package in cell["packages"] if not package["up_to_date"]}


def test_two_packages_may_install_one_path_only_if_the_files_are_equal(repo, cli):
    repo.write(installing("a", "x", "1") | installing("b", "x", "1"))
    repo.write({"gpuyard.toml": "[package.a]\n[package.b]"})
    assert "warning" not in cli("build", "cpu").stderr
    repo.write({"packages/a/x": "2"})
    for _ in range(2):
        assert "install different files as share/x" in cli("build", "cpu", code=5).stderr
    repo.write(installing("a", "y", "2"))
    cli("build", "cpu")
    assert shared(repo) == {"x": "1", "y": "2"}
    repo.write(installing("a", "x", "3") | installing("b", "y", "4"))
    cli("build", "cpu")
    assert shared(repo) == {"x": "3", "y": "4"}


def test_what_sub_builds_install_belongs_to_their_packages(repo, cli):
    repo.write({"gpuyard.toml": "[package.a]\n[package.b]\n[package.c]"} | installing("c", "c"))
    for name in "ab":
        repo.write({f"packages/{name}/CMakeLists.txt": SUPERBUILD})
        repo.write(installing(f"{name}/dep", name, "1"))
    assert built(cli) == {"a", "b", "c"}
    assert built(cli) == set()
    repo.write({"packages/a/dep/a": "2", "packages/c/c": "2"})
    assert built(cli) == {"a", "c"}
    assert shared(repo) == {"a": "2", "b": "1", "c": "2"}
    with tarfile.open(cli("dist", "cpu", "--package", "b", "--json").json["path"]) as archive:
        names = {name.partition("/share/")[2] for name in archive.getnames()}
    assert names & set("abc") == {"b"}
    repo.write({"gpuyard.toml": "[package.b]"})
    cli("build", "cpu")
    assert shared(repo) == {"b": "1"}


def test_a_sub_build_may_not_replace_another_packages_file(repo, cli):
    repo.write(installing("a", "x", "1") | {"packages/b/CMakeLists.txt": SUPERBUILD})
    same_time = """
        file(WRITE ${CMAKE_BINARY_DIR}/x other)
        execute_process(COMMAND touch -r ${CMAKE_INSTALL_PREFIX}/share/x ${CMAKE_BINARY_DIR}/x)
        install(FILES ${CMAKE_BINARY_DIR}/x DESTINATION share)
    """
    repo.write({"packages/b/dep/CMakeLists.txt": DATA + same_time})
    repo.write({"gpuyard.toml": '[package.a]\n[package.b]\nneeds = ["a"]'})
    for _ in range(2):
        assert "replaced a's share/x" in cli("build", "cpu", code=5).stderr


def test_an_install_script_works_on_the_prefix_and_nowhere_else(repo, cli, tmp_path):
    lists = f"""{DATA}
        install(FILES x DESTINATION share)
        install(FILES x DESTINATION "{tmp_path}/etc")
        install(DIRECTORY DESTINATION var/log)
        install(CODE [[
          file(APPEND "${{CMAKE_INSTALL_PREFIX}}/share/x" "+")
          file(WRITE "${{CMAKE_INSTALL_PREFIX}}/share/y" "y")
        ]])
    """
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "x": "x"})
    for command, code in (("build", 0), ("build", 0), ("dist", 6)):
        assert "etc/x is outside the prefix" in cli(command, "cpu", code=code).stderr
        assert shared(repo) == {"x": "x+", "y": "y"}
    assert not (tmp_path / "etc").exists()
    repo.write({"CMakeLists.txt": lists.replace(f"{tmp_path}/etc", "etc")})
    cli("dist", "cpu")
    with tarfile.open(next(repo.root.glob("dist/*.tar.gz"))) as archive:
        assert archive.getmember("cpu-release/var/log").isdir()


def test_a_package_never_compiles_with_its_own_installed_header(repo, cli):
    lists = """
        cmake_minimum_required(VERSION 3.25)
        project(a C)
        add_executable(a a.c)
        target_include_directories(a PRIVATE ${CMAKE_INSTALL_PREFIX}/include include)
        install(TARGETS a)
        install(FILES include/n.h DESTINATION include)
    """
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists})
    repo.write({"a.c": "#include <n.h>\nint main() { return N; }"})
    for number in (1, 2):
        repo.write({"include/n.h": f"#define N {number}"})
        cli("run", "cpu", "--", "a", code=number)


def test_each_failure_has_its_own_hint(repo, cli):
    config = '[backend.cpu]\nbuild_types = ["Release", "Debug"]'
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": "typo("})
    _, *errors = cli("build", "cpu", code=5).stderr.split("\nerror: ")
    assert [error.count("hint: the whole log is") for error in errors] == [1, 1]


COPIES = {
    "a directory": ("install(DIRECTORY data DESTINATION share)", True),
    "its contents": ("install(DIRECTORY data/ DESTINATION .)", True),
    "a new name": ("install(FILES data/x.txt DESTINATION share RENAME y.txt)", True),
    "two places": (
        "install(FILES data/x.txt DESTINATION a)\ninstall(DIRECTORY data DESTINATION b)",
        True,
    ),
    "a later rule": (
        "install(DIRECTORY data/ DESTINATION a)\ninstall(DIRECTORY other/ DESTINATION a)",
        False,
    ),
    "a later rule, by another name": (
        "install(DIRECTORY data/ DESTINATION a)\n"
        "install(FILES other/x.txt DESTINATION ${CMAKE_INSTALL_PREFIX}/a)",
        False,
    ),
    "a pattern": ("install(DIRECTORY data DESTINATION a PATTERN x.txt EXCLUDE)", False),
    "other permissions": ("install(PROGRAMS data/x.txt DESTINATION bin)", False),
}


@pytest.mark.parametrize(("rules", "is_only_copied"), COPIES.values(), ids=COPIES)
def test_an_edited_file_is_installed_as_cmake_would(repo, cli, tmp_path, rules, is_only_copied):
    def files(top):
        found = (path for path in top.rglob("*") if path.is_file())
        return {it.relative_to(top): (it.read_text(), it.stat().st_mode) for it in found}

    repo.write({"gpuyard.toml": '[package.p]\npath = "."', "CMakeLists.txt": DATA + rules})
    repo.write({"data/x.txt": "1", "data/z.txt": "z", "other/x.txt": "other"})
    cli("build", "cpu")
    log = repo.root / "build/cpu-release/logs/p.log"
    log.unlink()
    repo.write({"data/.draft": "2"})
    (repo.root / "data/.draft").replace(repo.root / "data/x.txt")
    assert built(cli) == {"p"}
    assert log.exists() != is_only_copied
    assert built(cli) == set()
    argv = [cmake_program(), "--install", repo.root / "build/cpu-release/packages/p"]
    env = {"DESTDIR": str(tmp_path / "whole"), "CMAKE_INSTALL_ALWAYS": "1"}
    subprocess.run(argv, env=env, check=True, capture_output=True)
    assert files(repo.root / PREFIX) == files(Path(f"{tmp_path}/whole{repo.root / PREFIX}"))


def test_a_hidden_file_that_comes_with_an_edit_is_installed_too(repo, cli):
    lists = DATA + "install(DIRECTORY data/ DESTINATION share)"
    repo.write({"gpuyard.toml": '[package.p]\npath = "."', "CMakeLists.txt": lists, "data/x": "1"})
    cli("build", "cpu")
    repo.write({"data/x": "2", "data/.new": "3"})
    cli("build", "cpu")
    assert shared(repo) == {"x": "2", ".new": "3"}
