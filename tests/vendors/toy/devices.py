import ctypes
import os

from gpuyard.vendors.toy.archs import parse

from gpuyard.testing.runner.devices import Device, NoDevice

SANITIZER = None


def devices() -> list[Device]:
    if "TOY_GPU" not in os.environ:
        raise NoDevice("TOY_GPU is not set")
    return [Device("Toy", parse(os.environ["TOY_GPU"])[0], "1", {"TOY_SELECTED": "0"})]


class _Runtime:
    """Its memory is the host's, and it does all work at once."""

    def __init__(self) -> None:
        self._buffers: dict[int, ctypes.Array[ctypes.c_char]] = {}

    def alloc(self, nbytes: int) -> int:
        buffer = ctypes.create_string_buffer(nbytes)
        self._buffers[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def free(self, pointer: int) -> None:
        del self._buffers[pointer]

    def write(self, pointer: int, data: bytes) -> None:
        ctypes.memmove(pointer, data, len(data))

    def read(self, pointer: int, nbytes: int) -> bytes:
        return ctypes.string_at(pointer, nbytes)

    def create_stream(self) -> int:
        return 0

    def destroy_stream(self, stream: int) -> None: ...
    def synchronize(self) -> None: ...


def runtime() -> _Runtime:
    return _Runtime()
