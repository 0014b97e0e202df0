"""Find and use NVIDIA GPUs, through the driver's own library."""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from gpuyard.testing.runner.devices import Device, NoDevice
from gpuyard.testing.runner.sanitizer import Sanitizer
from gpuyard.vendors.cuda.archs import CudaArch

_DRIVER = "libcuda.so.1"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_STREAM_NON_BLOCKING = 1

SANITIZER = Sanitizer(
    name="compute-sanitizer",
    # Libraries probe the driver with calls that fail, and tests provoke errors on purpose.
    arguments=("--error-exitcode=86", "--report-api-errors=no", "--require-cuda-init=no"),
    # Its closing remarks may follow a line that the program left unfinished.
    own_lines=r"^========= .*\n?|========= (?:ERROR SUMMARY|Target application).*\n?",
    # It also remarks on a program that made no CUDA call, or whose exit code is not 0.
    findings=r"^========= (?!COMPUTE-SANITIZER|ERROR SUMMARY: 0|Warning|Target application)(\S.*)",
    # For a program that makes no CUDA call, it exits 0.
    lost_exit_code="========= Target application terminated before first instrumented",
    slowdown=4,
)


class _Api:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(_DRIVER)
        self.call("cuInit", 0)

    def call(self, function: str, *arguments: object) -> None:
        if status := self._library[function](*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(status, byref(name))
            raise RuntimeError(f"{function} gave {(name.value or b'error').decode()} ({status})")

    def number(self, function: str, *arguments: object) -> int:
        value = c_int()
        self.call(function, byref(value), *arguments)
        return value.value


def devices() -> list[Device]:
    visible = os.environ.get(_VISIBLE)
    setting = "" if visible is None else f' with {_VISIBLE}="{visible}"'
    try:
        api = _Api()
        count = api.number("cuDeviceGetCount")
        # The driver has applied the variable: ordinal N is the N-th of its entries.
        entries = visible.split(",") if visible else [str(ordinal) for ordinal in range(count)]
        found = [_describe(api, ordinal, entry) for ordinal, entry in enumerate(entries[:count])]
    except OSError:
        raise NoDevice(f"no NVIDIA driver: {_DRIVER} cannot be loaded") from None
    except RuntimeError as error:
        raise NoDevice(f"no NVIDIA GPU{setting}: {error}") from None
    if not found:
        raise NoDevice(f"no NVIDIA GPU{setting}: the driver lists none")
    return found


def _describe(api: _Api, ordinal: int, entry: str) -> Device:
    handle = api.number("cuDeviceGet", ordinal)
    name = ctypes.create_string_buffer(256)
    api.call("cuDeviceGetName", name, len(name), handle)
    major = api.number("cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle)
    minor = api.number("cuDeviceGetAttribute", _CAPABILITY_MINOR, handle)
    version = api.number("cuDriverGetVersion")
    return Device(
        name.value.decode(errors="replace"),
        CudaArch(major * 10 + minor),
        f"{version // 1000}.{version % 1000 // 10}",
        {_VISIBLE: entry.strip()},
    )


class _Runtime:
    """Works in the primary context, which the CUDA runtime of the code under test also uses."""

    def __init__(self) -> None:
        self._api = _Api()
        self._context = c_void_p()
        handle = self._api.number("cuDeviceGet", 0)
        self._api.call("cuDevicePrimaryCtxRetain", byref(self._context), handle)

    def _call(self, function: str, *arguments: object) -> None:
        self._api.call("cuCtxSetCurrent", self._context)  # each thread has its own current context
        self._api.call(function, *arguments)

    def alloc(self, nbytes: int) -> int:
        pointer = c_uint64()
        self._call("cuMemAlloc_v2", byref(pointer), c_size_t(nbytes))
        return pointer.value

    def free(self, pointer: int) -> None:
        self._call("cuMemFree_v2", c_uint64(pointer))

    def write(self, pointer: int, data: bytes) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(pointer), data, c_size_t(len(data)))

    def read(self, pointer: int, nbytes: int) -> bytes:
        data = ctypes.create_string_buffer(nbytes)
        self._call("cuMemcpyDtoH_v2", data, c_uint64(pointer), c_size_t(nbytes))
        return data.raw

    def create_stream(self) -> int:
        stream = c_void_p()
        self._call("cuStreamCreate", byref(stream), _STREAM_NON_BLOCKING)
        return stream.value or 0

    def destroy_stream(self, stream: int) -> None:
        self._call("cuStreamDestroy_v2", c_void_p(stream))

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")


def runtime() -> _Runtime:
    return _Runtime()
