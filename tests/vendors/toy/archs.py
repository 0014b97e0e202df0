import re
from dataclasses import dataclass

from gpuyard.errors import ConfigError

DEFAULT = "toy1"
EXAMPLES = ("toy1",)
ARCH_OPTIONS = WRAPPED_COMPILERS = ()
REFUSAL = "unknown toy"


@dataclass(frozen=True)
class ToyArch:
    vendor = "toy"
    number: int

    def __str__(self):
        return f"toy{self.number}"

    slug = cmake = property(__str__)
    sort_key = property(lambda self: (self.number, ""))
    machine_code = property(lambda self: self)


def parse(token):
    if not re.fullmatch(r"toy[0-9]", token):
        raise ConfigError(f'"{token}" is not a toy architecture', "write toy1")
    return [ToyArch(int(token[3:]))]


def expand(token, version):
    return parse(token)


def check_together(archs):
    """Any list will do."""


def cmake_variables(archs):
    return {"TOY_ARCHS": ";".join(map(str, archs))}
