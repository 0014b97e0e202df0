"""A GPUYARD_HOME that cannot be written, or whose name is not text."""

import errno
import os
from pathlib import Path

import pytest
from support.projects import library

from gpuyard.builder.cells import build_cells
from gpuyard.errors import FetchError
from gpuyard.model.workspace import load_workspace
from gpuyard.store.store import Store

FILES = {"gpuyard.toml": "", **library("a", folder=".")}


def test_a_read_only_store_builds_the_cells_that_it_knows(repo, cli, home, monkeypatch):
    def guarded(call):
        def refuse(path, *args, **kwargs):
            if isinstance(path, str | Path) and Path(path).is_relative_to(home):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return call(path, *args, **kwargs)

        return refuse

    def build(build_type):
        return build_cells(workspace, workspace.cells("cpu", "", build_type), Store(home))

    workspace = load_workspace(repo.write(FILES))
    cli("env", "cpu")
    for name in ("mkdir", "utime"):  # modes would not stop root
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: access(path, mode) and not Path(path).is_relative_to(home)
    )
    assert [artifact.path.name for artifact in build("Release")[0].artifacts] == ["liba.so"]
    with pytest.raises(FetchError, match="cannot write to the store"):
        build("Debug")


def test_a_path_that_is_not_text_is_refused(repo, cli, tmp_path):
    repo.write(FILES)
    home = tmp_path / os.fsdecode(b"h\xf6me")
    assert "not text" in cli("build", "cpu", env={"GPUYARD_HOME": home}, code=4).stderr
