"""What a config needs from the store."""

from gpuyard.downloads import all_downloads, default_downloads
from gpuyard.model.workspace import load_workspace


def test_a_mirror_holds_the_sanitizer_and_a_plain_fetch_does_not(repo):
    workspace = load_workspace(repo.write({"gpuyard.toml": '[backend."cuda-13.2"]'}))
    assert "sanitizer" in {row.component for row in all_downloads(workspace).rows}
    assert "sanitizer" not in {row.component for row in default_downloads(workspace).rows}
