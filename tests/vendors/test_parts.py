"""What mypy checks of a vendor is what gpuyard loads."""

import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest

from gpuyard import vendors
from gpuyard.toolchain.protocol import Vendor


@pytest.mark.parametrize("name", vendors.GPU)
def test_the_listed_parts_are_the_loaded_ones(name):
    listed = import_module(f"gpuyard.vendors.{name}.parts").PARTS
    for part in (field.name for field in fields(listed)):
        assert getattr(vendors.parts(name), part) is getattr(listed, part), part


@pytest.mark.parametrize("name", vendors.GPU)
def test_the_launcher_loads_no_part_but_the_slicer(name):
    code = f"import sys, gpuyard.cache.launcher.main as main; main.vendors.parts({name!r}).slicer"
    command = [sys.executable, "-S", "-c", f"{code}; print(*sys.modules)"]
    source = Path(vendors.__file__).parents[2]
    loaded = subprocess.check_output(command, cwd=source, text=True).split()
    package = f"gpuyard.vendors.{name}"
    assert {m for m in loaded if m.startswith("gpuyard.vendors.")} == {package, f"{package}.slicer"}
    assert "typing" not in loaded


@pytest.mark.parametrize("name", vendors.NAMES)
def test_every_public_method_of_a_vendor_overrides_one(name):
    """A misspelt name passes mypy if `@override` is missing too."""
    own = vars(type(vendors.parts(name).toolkit.VENDOR))
    assert {method for method in own if not method.startswith("_")} <= set(vars(Vendor))
