"""The pytest plugin: markers and fixtures for GPU tests.

Every pytest run on the machine loads it, so its imports must stay few. The runner's worker imports
it before pytest does, hence: PYTEST_DONT_REWRITE.
"""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from gpuyard import vendors
from gpuyard.model.archs import parse_arch
from gpuyard.testing.runner.devices import Device, Gpu, Runtime, devices_part, survey

_MARKERS = (
    "gpu(vendor=None, min_arch=None): needs a GPU; skipped, with the reason, if none fits",
    "vendor(*names): applies only to builds for these vendors, and is deselected in others",
)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


def needs_gpu(item: pytest.Item) -> bool:
    uses_device = "gpuyard_device" in getattr(item, "fixturenames", ())
    return uses_device or item.get_closest_marker("gpu") is not None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if vendor := os.environ.get("GPUYARD_VENDOR"):
        config.hook.pytest_deselected(items=[item for item in items if not _applies(item, vendor)])
        items[:] = [item for item in items if _applies(item, vendor)]


def _applies(item: pytest.Item, vendor: str) -> bool:
    allowed = [mark.args for mark in item.iter_markers("vendor")]
    allowed += [(wanted,) for wanted, _ in _gpu_marks(item) if wanted]
    # A misspelt vendor would deselect the test in every build, unnoticed.
    if not all(names and set(names) <= set(vendors.NAMES) for names in allowed):
        raise pytest.UsageError(f"{item.nodeid}: a vendor is one of {', '.join(vendors.NAMES)}")
    return all(vendor in names for names in allowed) and (
        vendor in vendors.GPU or not needs_gpu(item)
    )


def _gpu_marks(item: pytest.Item) -> list[tuple[str | None, str | None]]:
    def gpu(vendor: str | None = None, min_arch: str | None = None) -> tuple[str | None, ...]:
        return vendor, min_arch

    try:
        bound = [gpu(*mark.args, **mark.kwargs) for mark in item.iter_markers("gpu")]
    except TypeError:
        raise pytest.UsageError(
            f"{item.nodeid}: the gpu marker takes vendor and min_arch"
        ) from None
    return [(vendor, min_arch) for vendor, min_arch in bound]


def pytest_runtest_setup(item: pytest.Item) -> None:
    # Other projects have a `gpu` marker too; it is ours only in a run for a gpuyard build.
    if not (built_for := os.environ.get("GPUYARD_VENDOR")):
        return
    for _, min_arch in _gpu_marks(item):
        least = parse_arch(min_arch) if min_arch else None
        arch = _device(built_for).arch
        if least and least.vendor == arch.vendor and arch.sort_key < least.sort_key:
            pytest.skip(f"needs {least} or later, and the GPU is {arch}")


_survey = functools.cache(survey)


def _device(vendor: str) -> Device:
    devices, reason = _survey(vendor)
    if not devices:
        pytest.skip(reason)
    return devices[0]


@functools.cache
def _runtime(vendor: str) -> Runtime:
    return devices_part(vendor).runtime()


def _setting(name: str) -> str:
    if not os.environ.get(name):
        pytest.fail(f"{name} is not set: set it, or run `gpuyard test BACKEND`", pytrace=False)
    return os.environ[name]


@pytest.fixture(scope="session")
def gpuyard_prefix() -> Path:
    """Where the packages under test are installed."""
    return Path(_setting("GPUYARD_PREFIX")).absolute()


@pytest.fixture(scope="session")
def gpuyard_vendor() -> str:
    """What the packages were built for: cuda, rocm or cpu."""
    return _setting("GPUYARD_VENDOR")


@pytest.fixture(scope="session")
def gpuyard_device(gpuyard_vendor: str) -> Device:
    """The GPU's name, arch and driver. Skips, with the reason, if there is none."""
    return _device(gpuyard_vendor)


@pytest.fixture
def gpuyard_gpu(gpuyard_device: Device) -> Iterator[Gpu]:
    """Memory and streams on the GPU, all freed after the test."""
    gpu = Gpu(_runtime(gpuyard_device.arch.vendor))
    yield gpu
    gpu.close()
