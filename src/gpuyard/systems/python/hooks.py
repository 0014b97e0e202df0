"""Runs in a back end's own Python as it starts, so it uses only the standard library of 3.9.

Many a setup.py asks torch for a GPU to decide on its kernels. Here the cell answers, so that a
project builds the same on every machine.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from typing import Any

# The cell's GPU as torch.cuda.get_device_capability() gives it, in JSON; null if it has none.
GPU = "_GPUYARD_GPU"
# Checksums of the variables that the back end started with, to tell which ones the project sets.
GIVEN = "_GPUYARD_GIVEN"


def checksums() -> dict[str, int]:
    return {name: zlib.crc32(os.fsencode(value)) for name, value in os.environ.items()}


def _answer_for_gpu(torch: Any) -> None:
    capability = json.loads(os.environ[GPU])
    answers: dict[str, object] = {"is_available": False, "device_count": 0}
    if capability is not None:
        answers = {"is_available": True, "device_count": 1, "current_device": 0}
        answers["get_device_capability"] = tuple(capability)
    for name, answer in answers.items() if hasattr(torch, "cuda") else ():
        setattr(torch.cuda, name, _answering(getattr(torch.cuda, name), answer))


def _answering(function: Any, answer: object) -> Any:
    def replacement(*args: object, **keywords: object) -> object:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        # torch itself would go on to use the device.
        return function(*args, **keywords) if caller.partition(".")[0] == "torch" else answer

    return replacement


def _allow_unknown_archs(cpp_extension: Any) -> None:
    """Let a compile name no architecture where torch does not know one: it then gets the cell's."""
    if known := getattr(cpp_extension, "_get_cuda_arch_flags", None):

        def flags(*args: object, **keywords: object) -> object:
            try:
                return known(*args, **keywords)
            except ValueError:
                return []

        cpp_extension._get_cuda_arch_flags = flags


class _AfterImport:
    def __init__(self) -> None:
        self._waiting = {
            "torch": _answer_for_gpu,
            "torch.utils.cpp_extension": _allow_unknown_archs,
        }
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._waiting or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.origin and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_change(module: object) -> None:
                execute(module)
                self._waiting[name](module)

            loader.exec_module = execute_and_change
        return spec


def install() -> None:
    if GPU in os.environ and not any(isinstance(it, _AfterImport) for it in sys.meta_path):
        os.environ.setdefault(GIVEN, json.dumps(checksums()))
        sys.meta_path.insert(0, _AfterImport())
