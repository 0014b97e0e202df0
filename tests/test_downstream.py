"""The list of `nox -s downstream`, and the ways in which that session fails."""

import tomllib
from contextlib import nullcontext

import msgspec
import pytest
import tomlkit
from support.archives import sha256

from gpuyard.errors import AuditError, ConfigError, FetchError
from gpuyard.model.config import Config
from tools import downstream

PROJECTS = downstream.read_projects().values()


def test_the_list_covers_each_vendor_and_build_system_mostly_unedited():
    assert {it.system for it in PROJECTS} == {"CMake", "Meson", "Make", "Python"}
    assert {it.backend.partition("-")[0] for it in PROJECTS} == {"cuda", "rocm", "cpu"}
    assert len(PROJECTS) >= 10
    assert sum(not it.edit for it in PROJECTS) / len(PROJECTS) >= 0.8
    assert sum(it.quick for it in PROJECTS) == 3


def test_each_edit_is_config_and_is_reported():
    for project in PROJECTS:
        msgspec.convert(tomllib.loads(project.edit), Config)
        assert bool(project.edit) == bool(project.edit_summary)


def test_an_edit_keeps_what_init_wrote():
    written = {"package": {"a": {"path": ".", "libs": ["mpi"]}}}
    edited = downstream.merged(written, {"package": {"a": {"libs": ["fftw"]}}})
    assert edited == {"package": {"a": {"path": ".", "libs": ["mpi", "fftw"]}}}


def binary(name, *archs, **more):
    nothing_else = {"embedded": [], "intermediate": [], "unreadable": []}
    return {"path": f"a/{name}", "machine": "x86_64", "archs": list(archs)} | nothing_else | more


@pytest.mark.parametrize(
    ("project", "files", "fault"),
    [
        ("zfp", [], "no binary"),
        ("zfp", [binary("demo", "sm_90")], "no binary named libzfp"),
        ("zfp", [binary("libzfp.so")], "device code for"),
        ("zfp", [binary("libzfp.so"), binary("demo", "sm_90")], "not in libzfp"),
        ("zfp", [binary("libzfp.so", "sm_80", "sm_90")], "sm_80"),
        ("zfp", [binary("libzfp.so", "sm_90", embedded=[{"arch": "sm_80"}])], "sm_80"),
        ("zfp", [binary("libzfp.so", "sm_90", intermediate=["lto_80"])], "lto_80"),
        ("vesin", [binary("libvesin.so", unreadable=["SYCL code"])], "SYCL"),
    ],
)
def test_the_named_binary_must_ship_with_exactly_the_architecture(project, files, fault):
    audit = {"files": files, "archs": [arch for it in files for arch in it["archs"]]}
    with pytest.raises(AuditError, match=fault):
        downstream.check_audit(downstream.read_projects()[project], audit)


@pytest.mark.parametrize(
    ("backend", "build_file", "fault"),
    [("cuda-12.9", "CMakeLists.txt", "not cuda-13.2"), ("cuda-13.2", "Makefile", "with CMake")],
)
def test_the_backend_and_the_system_must_be_the_configs(tmp_path, backend, build_file, fault):
    config = {"backend": {backend: {"archs": ["90"]}}, "package": {"zfp": {"path": "."}}}
    (tmp_path / "gpuyard.toml").write_text(tomlkit.dumps(config))
    (tmp_path / build_file).touch()
    with pytest.raises(ConfigError, match=fault):
        downstream.check_config(downstream.read_projects()["zfp"], tmp_path)


@pytest.mark.parametrize(
    ("served", "flags", "summary"),
    [
        (None, ["--skip-unserved"], "0 passed, 0 failed, 1 skipped"),
        (None, [], "0 passed, 1 failed, 0 skipped"),
        (b"other bytes", ["--skip-unserved"], "0 passed, 1 failed, 0 skipped"),
    ],
)
def test_only_a_file_that_is_gone_is_skipped(tmp_path, monkeypatch, capsys, served, flags, summary):
    (page := tmp_path / "index/a").mkdir(parents=True)
    (page / "index.html").write_text('<a href="a-1.tar.gz">a-1.tar.gz</a>' if served else "")
    (page / "a-1.tar.gz").write_bytes(served or b"")
    monkeypatch.setenv("GPUYARD_MIRROR_PYPI", str(page.parent))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    project = {"name": "a", "version": "1", "system": "Make", "backend": "cpu", "tries": ""}
    project["ships"] = "a"
    project["registry"] = {"kind": "pypi", "package": "a", "file": "a-1.tar.gz"}
    project["sha256"] = sha256(b"the pinned bytes")
    (table := tmp_path / "table.toml").write_text(tomlkit.dumps({"project": [project]}))
    # A run in which all are skipped has checked nothing.
    with pytest.raises(FetchError, match="no project") if "1 skipped" in summary else nullcontext():
        assert downstream.main(flags, table) == 1
    assert summary in capsys.readouterr().out
