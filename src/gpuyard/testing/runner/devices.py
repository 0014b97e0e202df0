"""Find this machine's GPUs, through each vendor's `devices` part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gpuyard import vendors
from gpuyard.model.archs import Arch
from gpuyard.testing.runner.sanitizer import Sanitizer


@dataclass(frozen=True)
class Device:
    name: str
    arch: Arch
    driver: str  # its version, as the vendor's `compat` part takes it
    # The variables that make this the only GPU that a process sees.
    selection: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.name} ({self.arch}, driver {self.driver})"


class NoDevice(Exception):
    """No GPU can be used. The text says why."""


class Runtime(Protocol):
    """Memory and streams on the first visible GPU. Any thread may call."""

    def alloc(self, nbytes: int) -> int: ...
    def free(self, pointer: int) -> None: ...
    def write(self, pointer: int, data: bytes) -> None: ...
    def read(self, pointer: int, nbytes: int) -> bytes: ...
    def create_stream(self) -> int: ...
    def destroy_stream(self, stream: int) -> None: ...
    def synchronize(self) -> None: ...


class DevicesPart(Protocol):
    """What `vendors/*/devices.py` provides."""

    @property
    def SANITIZER(self) -> Sanitizer | None:
        """Its memory checker, for --sanitize."""

    def devices(self) -> Sequence[Device]:
        """Return the visible GPUs, or raise NoDevice."""

    def runtime(self) -> Runtime: ...


def devices_part(vendor: str) -> DevicesPart:
    return vendors.parts(vendor).devices


def survey(vendor: str) -> tuple[list[Device], str]:
    """Return a vendor's visible GPUs and, if there are none, the reason."""
    if vendor not in vendors.GPU:
        return [], f"a {vendor} build uses no GPU"
    try:
        return list(devices_part(vendor).devices()), ""
    except NoDevice as reason:
        return [], str(reason)


def find_devices(vendor: str) -> list[Device]:
    return survey(vendor)[0]


class Gpu:
    """The `gpuyard_gpu` fixture: thread-safe, with pointers and streams as integers for ctypes."""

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
