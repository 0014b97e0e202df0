"""What a config needs from the store."""

from gpuyard.downloads import all_downloads, default_downloads
from gpuyard.model.workspace import load_workspace


def test_a_mirror_holds_the_sanitizer_and_a_plain_fetch_does_not(repo):
    workspace = load_workspace(repo.write({"gpuyard.toml": '[backend."cuda-13.2"]'}))
    assert "sanitizer" in {row.component for row in all_downloads(workspace).rows}
    assert "sanitizer" not in {row.component for row in default_downloads(workspace).rows}


def test_a_toolkit_is_listed_once_and_its_stubs_are_fetched_too(repo):
    config = '[backend."cuda-13.2"]\n[package.a]\nlibs = ["curand"]'
    wanted = default_downloads(load_workspace(repo.write({"gpuyard.toml": config})), compiler=False)
    [toolkit] = wanted.sdks
    assert "curand" in {row.component for row in toolkit.sdk.rows}
    assert "libcurand-dev" in {row.component for row in wanted.rows}
