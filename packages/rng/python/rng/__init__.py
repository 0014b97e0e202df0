"""The C ABI of rng.h, through ctypes. Arrays are plain addresses, in the backend's memory."""

import ctypes
import weakref
from ctypes import byref, c_char_p, c_double, c_float, c_int32, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "librng.so.1"))
_library.rng_last_error.restype = c_char_p
_library.rng_generator_destroy.restype = None


class Algorithm(IntEnum):
    PHILOX = 0
    XORWOW = 1
    MRG32K3A = 2


class RngError(RuntimeError):
    """A failed call, with the library's message."""


def _check(status: int) -> None:
    if status:
        raise RngError(_library.rng_last_error().decode())


def philox(
    out: int, count: int, *, seed: int, subsequence: int = 0, offset: int = 0, stream: int = 0
) -> None:
    """Write `count` raw 32-bit words, which are the same on every backend."""
    position = map(c_uint64, (seed, subsequence, offset))
    _check(_library.rng_philox(*position, c_void_p(out), c_size_t(count), c_void_p(stream)))


def philox_reference(count: int, *, seed: int, subsequence: int = 0, offset: int = 0) -> list[int]:
    """Compute the same words on the CPU."""
    position, words = map(c_uint64, (seed, subsequence, offset)), (ctypes.c_uint32 * count)()
    _check(_library.rng_philox_reference(*position, words, c_size_t(count)))
    return list(words)


class Generator:
    """Each call continues the sequence. Numbers are 32-bit floats, or 64-bit ones if `double`."""

    def __init__(self, seed: int, algorithm: Algorithm = Algorithm.PHILOX, offset: int = 0) -> None:
        self._handle = c_void_p()
        settings = c_int32(algorithm), c_uint64(seed), c_uint64(offset)
        _check(_library.rng_generator_create(*settings, byref(self._handle)))
        weakref.finalize(self, _library.rng_generator_destroy, self._handle)

    def uniform(self, out: int, count: int, *, double: bool = False, stream: int = 0) -> None:
        draw = _library.rng_uniform_f64 if double else _library.rng_uniform_f32
        _check(draw(self._handle, c_void_p(out), c_size_t(count), c_void_p(stream)))

    def normal(
        self,
        out: int,
        count: int,
        mean: float = 0.0,
        stddev: float = 1.0,
        *,
        double: bool = False,
        stream: int = 0,
    ) -> None:
        draw = _library.rng_normal_f64 if double else _library.rng_normal_f32
        shape = map(c_double if double else c_float, (mean, stddev))
        _check(draw(self._handle, c_void_p(out), c_size_t(count), *shape, c_void_p(stream)))
