"""A fat binary is a string: `TOY:toy1,toy2`."""

import re

from gpuyard.vendors.toy.archs import parse

from gpuyard.audit.inventory import Inventory, Kernel
from gpuyard.audit.verdict import Image
from gpuyard.elf.reader import Elf
from gpuyard.elf.view import ByteView
from gpuyard.model.archs import Arch

MAGICS = (b"TOY:",)
SECTIONS = (".toy_fatbin",)
SUFFIXES = (".toy",)
ELF_MACHINE = 0xABCD
REGISTER_SYMBOL = b"toy_register"


def read_sections(host: Elf, inventory: Inventory) -> None:
    for section in host.sections(*SECTIONS):
        read_container(section, inventory)


def read_container(view: ByteView, inventory: Inventory) -> None:
    for names in re.findall(r"TOY:([\w,]+)", view.head(view.size).decode()):
        inventory.add_fat_binary([Image(parse(name)[0], len(name)) for name in names.split(",")])


def read_embedded(data: ByteView, inventory: Inventory) -> None:
    """It keeps no code as data."""


def read_code_object(code: Elf, size: int) -> Image:
    return Image(parse(f"toy{code.flags}")[0], size)


def read_kernels(code: Elf, arch: Arch) -> list[Kernel]:
    return []
