"""What a vendor's driver module provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from gpuyard.model.archs import Arch


@dataclass(frozen=True)
class Device:
    name: str
    arch: Arch
    # For NVIDIA, the CUDA version that the driver supports; for AMD, the kernel module's version.
    driver: str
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


class Driver(Protocol):
    def devices(self) -> Sequence[Device]:
        """The visible GPUs: at least one, else it raises NoDevice."""

    def runtime(self) -> Runtime: ...
