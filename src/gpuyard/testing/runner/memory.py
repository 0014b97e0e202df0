"""GPU memory and streams for one test: what the `gpuyard_gpu` fixture gives."""

from typing import Any

from gpuyard.testing.runner.drivers import Runtime


class Gpu:
    """Pointers and streams are plain integers, ready for ctypes. Any thread may call."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pointers: list[int] = []
        self._streams: list[int] = []

    def alloc(self, nbytes: int) -> int:
        pointer = self._runtime.alloc(max(nbytes, 1))  # drivers refuse an empty allocation
        self._pointers.append(pointer)
        return pointer

    def upload(self, buffer: Any) -> int:
        """Copy bytes or an array, in C order, into new device memory."""
        data = memoryview(buffer).tobytes()
        pointer = self.alloc(len(data))
        self._runtime.write(pointer, data)
        self.synchronize()  # the copy may return while the last of the data is still on its way
        return pointer

    def download(self, pointer: int, nbytes: int) -> bytes:
        """Wait for all streams, then read device memory."""
        self.synchronize()
        return self._runtime.read(pointer, nbytes)

    def stream(self) -> int:
        """A stream that does not wait for the default one, so that missing ordering shows."""
        stream = self._runtime.create_stream()
        self._streams.append(stream)
        return stream

    def synchronize(self) -> None:
        self._runtime.synchronize()

    def close(self) -> None:
        """Free everything. Raises if a kernel of the test has faulted."""
        self.synchronize()
        while self._streams:
            self._runtime.destroy_stream(self._streams.pop())
        while self._pointers:
            self._runtime.free(self._pointers.pop())
