"""What a plain `build` would print if it had nothing to do, good until any of its inputs changes.

Loading Invoke, the model and the toolchain would be most of such a build.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from gpuyard.builder.stamp import signature
from gpuyard.store.receipt import RECEIPTS, digest_inputs, repository_root, write_receipt

# A shell changes these by itself.
_NOT_INPUTS = ("_", "OLDPWD", "SHLVL")


class Evidence(msgspec.Struct, frozen=True):
    """What must stay as it is."""

    signatures: list[tuple[str, int]]
    # Parts of the store, whose times say when they were last used.
    in_use: list[str]


class _Record(msgspec.Struct, frozen=True):
    inputs: str  # covers gpuyard's own files, and so this format too
    evidence: Evidence
    table: str
    document: str


class Receipt:
    """Make it before the config is read, so that an edit in between cannot be missed."""

    def __init__(self, start: Path, backends: str) -> None:
        root = repository_root(start)
        self._path = root / RECEIPTS / _digest([backends])[:16]
        self._inputs = ""
        with suppress(OSError):
            variables = sorted(item for item in os.environ.items() if item[0] not in _NOT_INPUTS)
            # A folder's time shows that a compiler has come or gone.
            programs = list(map(signature, os.get_exec_path()))
            self._inputs = _digest([digest_inputs(root), start, variables, programs])

    def output(self, *, json: bool) -> str | None:
        try:
            record = msgspec.msgpack.decode(self._path.read_bytes(), type=_Record)
            if not self._inputs or record.inputs != self._inputs:
                return None
            if any(signature(path) != known for path, known in record.evidence.signatures):
                return None
            for path in record.evidence.in_use:
                os.utime(path)  # fails if it is gone, and tells gc that it is in use
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        return record.document if json else record.table

    def keep(self, evidence: Evidence, table: str, document: str) -> None:
        with suppress(OSError, UnicodeError):
            record = _Record(self._inputs, evidence, table, document)
            write_receipt(self._path, msgspec.msgpack.encode(record))


def _digest(values: Iterable[object]) -> str:
    return sha256(ascii(values).encode()).hexdigest()
