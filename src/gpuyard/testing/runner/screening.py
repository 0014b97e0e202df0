"""Ask the audit, before any test starts, on which of the GPUs the binaries can run."""

from collections.abc import Sequence

from gpuyard.audit.verdict import Image, verdict
from gpuyard.errors import RunError
from gpuyard.events import Reporter
from gpuyard.model.archs import parse_arch
from gpuyard.testing.runner.drivers import Device
from gpuyard.testing.runner.plan import Plan


def usable_devices(plan: Plan, devices: Sequence[Device], reporter: Reporter) -> list[Device]:
    obstacles = [_obstacle(plan, device) for device in devices]
    if devices and all(obstacles):
        raise RunError(
            obstacles[0],
            f"add {devices[0].arch} to the backend's archs, or pass --archs {devices[0].arch}",
        )
    for obstacle in filter(None, obstacles):
        reporter.warn(f"one GPU is left out: {obstacle}")
    return [device for device, obstacle in zip(devices, obstacles, strict=True) if not obstacle]


def _obstacle(plan: Plan, device: Device) -> str:
    for suite in plan["suites"]:
        for code in suite["device_code"]:
            images = [
                Image(parse_arch(arch), 0, tuple(made) or None) for arch, made in code["images"]
            ]
            if not (found := verdict(images, device.arch, device.driver)).runs:
                return f"{code['file']} cannot run on {device}: {found.reason}"
    return ""
