"""The packages' own kernels, through their C interfaces."""

import importlib
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from test_cholesky import NOT_POSITIVE_DEFINITE, TOLERANCES, assert_factors_of, positive_definite

ORDERS = [1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 130, 200]


@pytest.mark.parametrize(
    "position",
    [(1, 0, 0), (0x299F31D0_A4093822, 0x03707344_13198A2E, 1), (7, 3, 2**34 - 6)],
    ids=["start", "wide", "carry"],
)
@pytest.mark.parametrize(("skipped", "count"), [(0, 1), (3, 6), (0, 4096), (37, 100_003)])
def test_philox_equals_the_reference(device, load, position, skipped, count):
    rng = load("librng.so.1")
    actual = device.blank(skipped + count + 8, np.uint32)
    expected, position = actual.copy(), [c_uint64(each) for each in position]
    device.check(rng.rng_philox(*position, actual[skipped:].ctypes, c_size_t(count), None))
    device.check(rng.rng_philox_reference(*position, expected[skipped:].ctypes, c_size_t(count)))
    np.testing.assert_array_equal(actual, expected)


@pytest.fixture
def factor(device, load):
    """Gives the status, the factors and the minors. Only the lower triangles are passed on."""
    cholesky, solver = load("libcholesky.so.1"), c_void_p()
    cholesky.cholesky_last_error.restype = c_char_p
    device.check(cholesky.cholesky_solver_create(byref(solver)))

    def run(matrices):
        batch, n, _ = matrices.shape
        data = device.array(np.where(np.tri(n, dtype=bool), matrices, np.nan))
        minors = np.full(batch, -1, np.int32)
        function = cholesky[f"cholesky_factor_f{8 * data.itemsize}"]
        status = function(solver, data.ctypes, n, batch, minors.ctypes, None)
        assert status in (0, NOT_POSITIVE_DEFINITE), cholesky.cholesky_last_error().decode()
        return status, data, minors.tolist()

    yield run
    cholesky.cholesky_solver_destroy(solver)


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_cholesky_equals_numpy(factor, dtype, n):
    for batch in (1, 70 if n <= 32 else 3):
        matrices = positive_definite(batch, n, dtype)
        status, factors, minors = factor(matrices)
        assert (status, minors) == (0, [0] * batch)
        assert_factors_of(matrices, factors)


@pytest.mark.parametrize("n", [4, 8, 16, 32, 50, 200])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_cholesky_finds_the_first_bad_minor(factor, dtype, n):
    matrices = positive_definite(5, n, dtype)
    matrices[1, n - 1, n - 1] = 0
    matrices[2, 2, 1] = np.nan
    matrices[3, 1, 1] = np.inf
    status, factors, minors = factor(matrices)
    assert (status, minors) == (NOT_POSITIVE_DEFINITE, [0, n, 3, 2, 0])
    assert_factors_of(matrices[::4], factors[::4])


@pytest.mark.parametrize(("skipped", "batch"), [(0, 1), (2, 3), (6, 2501)])
@pytest.mark.parametrize(
    ("precision", "stored", "computed"),
    [("HALF", "f2", "f4"), ("SINGLE", "f4", "f4"), ("DOUBLE", "f8", "f8")],
)
def test_the_ffts_scaling_equals_numpy(
    device, gpuyard_prefix, monkeypatch, precision, stored, computed, skipped, batch
):
    monkeypatch.syspath_prepend(gpuyard_prefix / "lib/python")
    abi = importlib.import_module("cufft_plugin.abi")
    plan, scale = abi.Plan(abi.Kind.C2C, abi.Precision[precision], [2], batch), 1 / 3
    signal = slice(skipped, skipped + 4 * batch)
    expected = np.random.default_rng(batch).normal(0, 100, signal.stop + 8).astype(stored)
    actual = device.array(expected)
    # The stand-in for hipFFT leaves the signal as it is.
    address = actual[signal].ctypes.data
    plan.execute(address, address, workspace=0, workspace_bytes=0, scale=scale)
    expected[signal] = expected[signal].astype(computed) * np.dtype(computed).type(scale)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["librng.so.1", "libcholesky.so.1", "libcufft_plugin.so.1"])
def test_the_tests_above_ran_every_kernel(device, load, gpuyard_prefix, name):
    load(name)
    file = (gpuyard_prefix / "lib" / name).resolve()
    kernels = [kernel for kernel in device.kernels() if kernel.file == file]
    assert kernels
    assert [kernel.name for kernel in kernels if not kernel.launches] == []
