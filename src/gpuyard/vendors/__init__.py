"""The table of vendors. A new one is a folder beside this file, and its name in `NAMES`.

Each part of a vendor is a module in its folder. Its `parts.py` lists them, so that mypy checks each
against its protocol in `protocol.Parts`.
"""

import sys

TYPE_CHECKING = False  # the compiler launcher imports this, and `typing` is slow to import
if TYPE_CHECKING:
    from gpuyard.vendors.protocol import AnyParts

NAMES = ("cuda", "rocm", "cpu")
HOST = "cpu"  # it builds no device code, so its only part is a toolkit
GPU = tuple(name for name in NAMES if name != HOST)


def parts(vendor: str) -> "AnyParts":
    """Return the vendor's `PARTS`, but import each part only when it is used."""
    return _LazyParts(f"{__name__}.{vendor}")  # type: ignore[return-value]


class _LazyParts:
    def __init__(self, package: str) -> None:
        self._package = package

    def __getattr__(self, part: str) -> object:
        name = f"{self._package}.{part}"
        try:
            __import__(name)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
            return None
        return sys.modules[name]
