"""Translate nvcc's command lines for clangd, which rejects its flags."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuyard.toolchain.protocol import Toolchain

_ADAPTERS = Path(__file__).with_name("clangd-include")

# nvcc's options that take a value and change how a source is read, each with Clang's spelling.
_VALUED = {
    **dict.fromkeys(("-I", "--include-path"), "-I"),
    **dict.fromkeys(("-D", "--define-macro"), "-D"),
    **dict.fromkeys(("-U", "--undefine-macro"), "-U"),
    **dict.fromkeys(("-isystem", "--system-include"), "-isystem"),
    **dict.fromkeys(("-include", "--pre-include"), "-include"),
    **dict.fromkeys(("-std", "--std"), "-std="),
}
_HOST_OPTIONS = ("-Xcompiler", "--compiler-options")
_FILES = ("-optf", "--options-file")
_OTHER_TOOLS = re.compile(r"-X\w+|--\w+-options")
_SWITCHES = {
    r"--?(expt-)?extended-lambda": "-D__CUDACC_EXTENDED_LAMBDA__",
    r"--?expt-relaxed-constexpr": "-D__CUDACC_RELAXED_CONSTEXPR__",
    r"-dc|--device-c|(-rdc|--relocatable-device-code)=true": "-fgpu-rdc",
}
_SHARED_WITH_GCC = re.compile(r"-(march=.*|m(avx|sse|fma|f16c).*|pthread|fno-(rtti|exceptions))")


def clang_command(words: Sequence[str], folder: Path, toolchain: Toolchain) -> list[str]:
    if Path(words[0]).name != "nvcc" or not toolchain.root:
        return list(words)
    major, minor = toolchain.cell.backend.release[:2]
    return [
        *("clang++", "-xcuda", f"--cuda-path={toolchain.root}", "--cuda-host-only", "-nocudalib"),
        *("--no-cuda-version-check", "-Wno-unknown-cuda-version"),
        *(f"-D__CUDACC_VER_MAJOR__={major}", f"-D__CUDACC_VER_MINOR__={minor}"),
        f"-isystem{_ADAPTERS}",
        *_translate(words[1:], folder),
        *("-isystem", str(toolchain.root / "include/cccl")),
    ]


def _translate(words: Sequence[str], folder: Path) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        name, _, value = word.partition("=")
        if name in _VALUED:
            yield _VALUED[name] + (value or next(remaining, ""))
        elif name in _HOST_OPTIONS:
            yield from _translate(re.split("[, ]+", value or next(remaining, "")), folder)
        elif name in _FILES:
            file = folder / (value or next(remaining, ""))
            yield from _translate(shlex.split(file.read_text(encoding="utf-8")), folder)
        elif _OTHER_TOOLS.fullmatch(word):
            next(remaining, "")
        elif word.startswith(("-I", "-D", "-U")) or _SHARED_WITH_GCC.fullmatch(word):
            yield word
        else:
            yield from (flag for ours, flag in _SWITCHES.items() if re.fullmatch(ours, word))
