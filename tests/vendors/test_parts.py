"""What mypy checks of a vendor is what gpuyard loads."""

from dataclasses import fields
from importlib import import_module

import pytest

from gpuyard import vendors
from gpuyard.toolchain.protocol import Vendor


@pytest.mark.parametrize("name", vendors.GPU)
def test_the_listed_parts_are_the_loaded_ones(name):
    listed = import_module(f"gpuyard.vendors.{name}.parts").PARTS
    for part in (field.name for field in fields(listed)):
        assert getattr(vendors.parts(name), part) is getattr(listed, part), part


@pytest.mark.parametrize("name", vendors.NAMES)
def test_every_public_method_of_a_vendor_overrides_one(name):
    """A misspelt name passes mypy if `@override` is missing too."""
    own = vars(type(vendors.parts(name).toolkit.VENDOR))
    assert {method for method in own if not method.startswith("_")} <= set(vars(Vendor))
