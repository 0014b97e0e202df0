"""The C ABI of cufft_plugin.h, through ctypes. Device memory and streams are plain addresses."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from enum import IntEnum
from pathlib import Path

MAX_RANK = 3


class Status(IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    LIBRARY_UNAVAILABLE = 2
    WORKSPACE_TOO_SMALL = 3
    DEVICE_ERROR = 4
    HOST_ERROR = 5


class Kind(IntEnum):
    C2C = 0
    R2C = 1
    C2R = 2


class Precision(IntEnum):
    HALF = 0
    SINGLE = 1
    DOUBLE = 2


class PluginError(RuntimeError):
    """A failed call, with the library's status and message."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Transform(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("precision", c_int32),
        ("rank", c_int32),
        ("sizes", c_int64 * MAX_RANK),
        ("batch", c_int64),
    )


# A wheel has the library inside this package. A prefix has the package in lib/python, below it.
_inside = Path(__file__).parent / "lib"
_folder = _inside if _inside.is_dir() else Path(__file__).parents[2]
_library = ctypes.CDLL(str(_folder / "libcufft_plugin.so.1"))
_library.cufft_plugin_last_error.restype = c_char_p
_library.cufft_plugin_plan_destroy.restype = None
_library.cufft_plugin_library_path.argtypes = (POINTER(c_char_p),)


def _check(status: int) -> None:
    if status != Status.OK:
        raise PluginError(Status(status), os.fsdecode(_library.cufft_plugin_last_error()))


def library_path() -> Path:
    """The file that cuFFT is loaded from."""
    path = c_char_p()
    _check(_library.cufft_plugin_library_path(byref(path)))
    return Path(os.fsdecode(ctypes.string_at(path)))


class Plan:
    """One batched transform on the current device. Keep it until its queued work has finished."""

    def __init__(self, kind: Kind, precision: Precision, sizes: Sequence[int], batch: int) -> None:
        # The true rank is passed on, so that the library refuses one that does not fit.
        transform = _Transform(kind, precision, len(sizes), tuple(sizes[:MAX_RANK]), batch)
        self._handle = c_void_p()
        _check(_library.cufft_plugin_plan_create(byref(transform), byref(self._handle)))
        weakref.finalize(self, _library.cufft_plugin_plan_destroy, self._handle)

    @property
    def workspace_bytes(self) -> int:
        size = c_size_t()
        _check(_library.cufft_plugin_workspace_size(self._handle, byref(size)))
        return size.value

    def execute(
        self,
        source: int,
        target: int,
        *,
        workspace: int,
        workspace_bytes: int,
        inverse: bool = False,
        scale: float = 1.0,
        stream: int = 0,
    ) -> None:
        """Queue target = scale * transform(source), and do not wait."""
        _check(
            _library.cufft_plugin_execute(
                self._handle,
                c_int32(inverse),
                c_double(scale),
                c_void_p(source),
                c_void_p(target),
                c_void_p(workspace),
                c_size_t(workspace_bytes),
                c_void_p(stream),
            )
        )
