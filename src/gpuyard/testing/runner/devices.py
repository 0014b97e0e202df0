"""The GPUs of this machine. Tests are never trusted to notice that there is none."""

from gpuyard.testing.runner.drivers import Device, Driver, NoDevice
from gpuyard.vendors.cuda import devices as cuda
from gpuyard.vendors.rocm import devices as rocm

DRIVERS: dict[str, Driver] = {"cuda": cuda, "rocm": rocm}


def survey(vendor: str) -> tuple[list[Device], str]:
    """A vendor's visible GPUs and, if there are none, the reason."""
    if vendor not in DRIVERS:
        return [], f"a {vendor} build uses no GPU"
    try:
        return list(DRIVERS[vendor].devices()), ""
    except NoDevice as reason:
        return [], str(reason)


def find_devices(vendor: str) -> list[Device]:
    return survey(vendor)[0]
