import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.errors import ConfigError
from gpuyard.model.versions import Version

DEFAULT = "toy1"
EXAMPLES = ("toy1",)
ARCH_OPTIONS = ("--toy",)
WRAPPED_COMPILERS = ()
REFUSAL = "unknown toy"


@dataclass(frozen=True)
class ToyArch:
    vendor = "toy"
    number: int

    def __str__(self) -> str:
        return f"toy{self.number}"

    @property
    def slug(self) -> str:
        return str(self)

    cmake = slug

    @property
    def sort_key(self) -> tuple[int, str]:
        return self.number, ""

    @property
    def machine_code(self) -> "ToyArch":
        return self


def read_list(tokens: Sequence[str], has_semicolons: bool) -> Sequence[str]:
    return tokens


def parse(token: str) -> list[ToyArch]:
    if not re.fullmatch(r"toy[0-9]", token):
        raise ConfigError(f'"{token}" is not a toy architecture', "write toy1")
    return [ToyArch(int(token[3:]))]


def expand(token: str, version: Version) -> list[ToyArch]:
    return parse(token)


def check_together(archs: Sequence[ToyArch]) -> None:
    """Accept any list."""


def cmake_variables(archs: Sequence[ToyArch]) -> dict[str, str]:
    return {"TOY_ARCHS": ";".join(map(str, archs))}


def compiler_flags(
    archs: Sequence[ToyArch], replaced: Sequence[str], command: Sequence[str]
) -> list[str]:
    return [f"--toy={','.join(map(str, archs))}"]
