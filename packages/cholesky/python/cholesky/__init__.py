"""The C ABI of cholesky.h, through ctypes. Arrays are plain addresses, in the backend's memory."""

import ctypes
import weakref
from ctypes import byref, c_char_p, c_int32, c_void_p
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libcholesky.so.1"))
_library.cholesky_last_error.restype = c_char_p
_library.cholesky_solver_destroy.restype = None


class CholeskyError(RuntimeError):
    """A failed call, with the library's message."""


def _check(status: int) -> None:
    if status:
        raise CholeskyError(_library.cholesky_last_error().decode())


class Solver:
    """Keeps handles and scratch memory between calls, on the device that is current now."""

    def __init__(self) -> None:
        self._handle = c_void_p()
        _check(_library.cholesky_solver_create(byref(self._handle)))
        weakref.finalize(self, _library.cholesky_solver_destroy, self._handle)

    def factor(
        self, matrices: int, n: int, batch: int = 1, *, double: bool = False, stream: int = 0
    ) -> None:
        """Replace each row-major n x n matrix A with the lower-triangular L for which A = L L^T."""
        factor = _library.cholesky_factor_f64 if double else _library.cholesky_factor_f32
        sizes = c_int32(n), c_int32(batch)
        _check(factor(self._handle, c_void_p(matrices), *sizes, None, c_void_p(stream)))
