"""A fat binary is a string: `TOY:toy1,toy2`."""

import re

from gpuyard.vendors.toy.archs import parse

from gpuyard.audit.verdict import Image

MAGICS = (b"TOY:",)
ELF_MACHINE = 0xABCD


def read_sections(host, inventory):
    for section in host.sections(".toy_fatbin"):
        read_container(section, inventory)


def read_container(view, inventory):
    for names in re.findall(r"TOY:([\w,]+)", view.head(view.size).decode()):
        inventory.add_fat_binary([Image(*parse(name), len(name)) for name in names.split(",")])


def read_embedded(data, inventory):
    """It keeps no code as data."""


def read_code_object(code, size):
    return Image(*parse(f"toy{code.flags}"), size)
