"""Every command, flag, JSON field, exit code, session, variable and key of the release is kept."""

import sys

import pytest
from released import scenarios
from released.record import DATA

# Each has its upgrade step in CHANGELOG.md.
INTENDED_BREAKS = {
    f"sdk-info {sdk} --json: .{field}"
    for sdk in ("cuda-13.2", "rocm-5.7")
    for field in ("urls is list", "sha256 is str", "strip_prefix is str")
}


@pytest.mark.parametrize(
    "scenario",
    [
        scenarios.names,
        scenarios.store,
        pytest.param(scenarios.cpu_build, marks=pytest.mark.slow),
        pytest.param(scenarios.conan, marks=pytest.mark.slow),
        pytest.param(scenarios.cuda_build, marks=pytest.mark.sdk),
    ],
)
def test_nothing_that_was_released_is_gone(scenario, tmp_path):
    released = set((DATA / f"{scenario.__name__}.txt").read_text().splitlines())
    assert released
    gone = released - INTENDED_BREAKS - set(scenario(scenarios.Checkout(sys.executable, tmp_path)))
    assert not gone, "\n".join(sorted(gone))
