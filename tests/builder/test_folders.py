"""A build and `clean` delete nothing of the user's."""

import shutil

import pytest

DATA = """
    cmake_minimum_required(VERSION 3.25)
    project(data NONE)
    configure_file(note.in note)
    install(FILES ${CMAKE_BINARY_DIR}/note DESTINATION share)
"""
PROJECT = {"gpuyard.toml": "", "CMakeLists.txt": DATA, "note.in": "one"}


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["", "prefix", "packages", "packages/project", "third_party"])
def test_nothing_is_deleted_behind_a_link(repo, cli, tmp_path, name):
    repo.write(PROJECT)
    cli("build", "cpu")
    link, mine = repo.root / "build/cpu-release" / name, tmp_path / "mine"
    link.mkdir(exist_ok=True)
    link.rename(mine)
    link.symlink_to(mine)
    (mine / "bin").mkdir()
    (mine / "bin/tool").write_text("mine")
    before = tree(mine)
    repo.write({"note.in": "two"})
    assert f"{link} is a link" in cli("build", "cpu", code=2).stderr
    cli("clean")
    assert tree(mine) == before


def test_a_folder_of_the_users_is_not_taken_for_a_cell(repo, cli):
    repo.write(PROJECT | {"build/cpu-release/prefix/thesis": "mine"})
    assert "did not make" in cli("build", "cpu", code=2).stderr
    cli("clean")
    assert (repo.root / "build/cpu-release/prefix/thesis").read_text() == "mine"


def test_building_a_copy_leaves_the_original_alone(repo, cli, tmp_path):
    repo.write(PROJECT)
    cli("build", "cpu")
    copy = shutil.copytree(repo.root, tmp_path / "copy", symlinks=True)
    before = tree(repo.root)
    (copy / "note.in").write_text("two")
    cli("build", "cpu", cwd=copy)
    assert (copy / "build/cpu-release/prefix/share/note").read_text() == "two\n"
    assert tree(repo.root) == before
