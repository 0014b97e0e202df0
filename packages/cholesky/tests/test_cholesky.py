"""The C ABI against numpy.linalg: in host memory in a CPU build, else on the device."""

import ctypes
from ctypes import byref, c_char_p, c_void_p

import numpy as np
import pytest

OK, INVALID_ARGUMENT, NOT_POSITIVE_DEFINITE = range(3)
# On |L - numpy's L| / |numpy's L|, in the Frobenius norm, for condition numbers under 10.
TOLERANCES = {"float32": 2e-6, "float64": 4e-15}
PLACES = [
    pytest.param("host", marks=pytest.mark.vendor("cpu")),
    pytest.param("device", marks=[pytest.mark.vendor("cuda", "rocm"), pytest.mark.gpu]),
]
each_precision = pytest.mark.parametrize("dtype", TOLERANCES)


@pytest.fixture(scope="module")
def library(gpuyard_prefix):
    library = ctypes.CDLL(str(gpuyard_prefix / "lib" / "libcholesky.so.1"))
    library.cholesky_last_error.restype = c_char_p
    return library


@pytest.fixture(params=PLACES)
def gpu(request):
    return request.getfixturevalue("gpuyard_gpu") if request.param == "device" else None


@pytest.fixture
def solver(library, gpu):
    solver = c_void_p()
    assert library.cholesky_solver_create(byref(solver)) == OK, library.cholesky_last_error()
    yield solver
    library.cholesky_solver_destroy(solver)


@pytest.fixture
def factor(library, solver, gpu):
    """Gives the status, the factors and the minors."""

    def run(matrices):
        batch, n, _ = matrices.shape
        function = getattr(library, f"cholesky_factor_f{8 * matrices.itemsize}")
        data, minors = matrices.copy(), np.full(batch, -1, np.int32)
        address, stream = data.ctypes.data, None
        if gpu:
            address, stream = gpu.upload(data.tobytes()), gpu.stream()
            gpu.synchronize()
        status = function(solver, c_void_p(address), n, batch, minors.ctypes, c_void_p(stream))
        if gpu:
            data = np.frombuffer(gpu.download(address, data.nbytes), data.dtype)
        return status, data.reshape(matrices.shape), minors.tolist()

    return run


def positive_definite(batch, n, dtype):
    noise = np.random.default_rng(n).uniform(-1, 1, (batch, n, n))
    return ((noise + noise.transpose(0, 2, 1)) / np.sqrt(n) + 3 * np.eye(n)).astype(dtype)


def assert_factors_of(matrices, factors):
    expected = np.linalg.cholesky(matrices.astype(np.float64))
    errors = np.linalg.norm(factors - expected, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))
    assert errors.max() <= TOLERANCES[factors.dtype.name]
    assert not np.triu(factors, 1).any()


@each_precision
@pytest.mark.parametrize(
    ("batch", "sizes"),
    [
        pytest.param(1, [1, 2, 3, 31, 64, 65, 257], id="single"),
        pytest.param(3, [1, 2, 5, 63, 64, 66, 127, 131, 512, 513], id="batched"),
        pytest.param(70_000, [4], id="many"),
        pytest.param(1, [1000, 2048], id="large"),
    ],
)
def test_factors_match_numpy(factor, dtype, batch, sizes):
    for n in sizes:
        matrices = positive_definite(batch, n, dtype)
        status, factors, minors = factor(matrices)
        assert (status, minors) == (OK, [0] * batch)
        assert_factors_of(matrices, factors)


@pytest.mark.parametrize("batch", [1, 2])
def test_the_upper_triangle_is_not_read(factor, batch):
    matrices = positive_definite(batch, 70, "float64")
    status, factors, _ = factor(np.where(np.tri(70, dtype=bool), matrices, np.nan))
    assert status == OK
    assert_factors_of(matrices, factors)


@each_precision
@pytest.mark.parametrize(("n", "order"), [(1, 1), (8, 3), (100, 65), (100, 100), (600, 300)])
def test_a_failure_names_its_batch_index_and_minor(library, factor, dtype, n, order):
    matrices = positive_definite(4, n, dtype)
    matrices[1, order - 1, order - 1] = 0
    matrices[3] *= -1
    status, factors, minors = factor(matrices)
    assert (status, minors) == (NOT_POSITIVE_DEFINITE, [0, order, 0, 1])
    assert library.cholesky_last_error().decode() == (
        "the matrix at batch index 1 is not positive definite "
        f"in its leading minor of order {order} (2 of 4 failed)"
    )
    assert_factors_of(matrices[::2], factors[::2])


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("row", "column", "value"), [(5, 5, np.nan), (5, 5, np.inf), (5, 2, np.nan), (5, 2, 100)]
)
def test_a_bad_entry_fails_the_first_minor_that_holds_it(factor, batch, row, column, value):
    matrices = positive_definite(batch, 40, "float64")
    matrices[0, row, column] = value
    status, _, minors = factor(matrices)
    assert (status, minors[0]) == (NOT_POSITIVE_DEFINITE, row + 1)


def test_an_empty_batch_needs_no_memory_but_any_other_does(library, solver):
    assert library.cholesky_factor_f32(solver, None, 4, 0, None, None) == OK
    assert library.cholesky_factor_f32(solver, None, 4, 1, None, None) == INVALID_ARGUMENT
    assert library.cholesky_last_error() == b"matrices must not be null"


@pytest.mark.parametrize(
    ("n", "batch", "message"),
    [
        (0, 1, "n must be at least 1"),
        (4, -1, "batch must not be negative"),
        (2**31 - 1, 2**31 - 1, "the batch has more than 2^48 elements"),
        (4, 1, "solver must not be null"),
    ],
)
def test_bad_arguments_are_named(library, n, batch, message):
    assert library.cholesky_factor_f64(None, None, n, batch, None, None) == INVALID_ARGUMENT
    assert library.cholesky_last_error().decode() == message
