"""The table of vendors. A new one is a folder beside this file, and a line here."""

from importlib import import_module
from types import ModuleType

PACKAGES = {
    "cuda": "gpuyard.vendors.cuda",
    "rocm": "gpuyard.vendors.rocm",
    "cpu": "gpuyard.vendors.cpu",
}


def load(vendor: str, part: str) -> ModuleType:
    """Import one part of a vendor, such as its `toolkit`, when a layer first asks for it."""
    return import_module(f"{PACKAGES[vendor]}.{part}")
