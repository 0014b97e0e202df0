import pytest

from gpuyard.vendors.cuda.devices import SANITIZER

NO_CALL = "Target application terminated before first instrumented API call"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["ERROR SUMMARY: 0 errors"], ""),
        ([NO_CALL], ""),
        (["Target application returned an error", "ERROR SUMMARY: 0 errors"], ""),
        (["Invalid __global__ read of size 1 bytes", "    at scale+0x70"], "Invalid __global__"),
        # A sanitizer that could not start the program says this, and exits 0.
        ([NO_CALL, "Error: couldn't find exit code."], "couldn't find exit code"),
    ],
)
def test_errors_are_told_from_remarks(lines, expected):
    found = SANITIZER.first_finding(
        "".join(f"========= {line}\n" for line in ["COMPUTE-SANITIZER", *lines])
    )
    assert expected in found
    assert bool(found) == bool(expected)
