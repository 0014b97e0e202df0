"""Read the steps of one compilation from `nvcc --dryrun`, and give their files fixed names."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.cache.launcher.command import Command, UncacheableError

# The files that both halves name. The others are named after the architecture that they are for.
HOST_TEXT = "host.ii"
HOST_SOURCE = "unit.cudafe1.cpp"
STUB = "unit.cudafe1.stub.c"
FATBIN = "unit.fatbin.c"

# nvcc hands each line to a shell. This is a line for which the shell only removes quotes.
_PLAIN_LINE = re.compile(r"""(?:"(?:[^"\\$`]|\\[^$`])*"|'[^']*'|\\.|[^"'\\$`;|&<>()*?])*""")
_TEMPORARY = re.compile(r"(?:/[^=]*/)?(tmpxft_[0-9a-f]+_[0-9a-f]+-\d+_.*)")
_CICC = '"$CICC_PATH/cicc"'
_CICC_OUTPUTS = {
    "-o": "ptx",
    "-olto": "ltoir",
    "--stub_file_name": "stub.c",
    "--gen_c_file_name": "c",
    "--gen_device_file_name": "gpu",
}


@dataclass
class Slice:
    """The steps for one virtual architecture, such as compute_80."""

    name: str
    preprocess: list[str]
    cicc: list[str]
    ptxas: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """In each step, the last word is the input, or the last three are `INPUT -o OUTPUT`."""

    env: dict[str, str]
    release: tuple[int, ...]
    preprocess: list[str]
    cudafe: list[str]
    slices: list[Slice]
    # Its stub is the one that the host half includes.
    leading: Slice
    fatbinary: list[str]
    compile: list[str]


def value(step: list[str], flag: str) -> str:
    if flag not in step[:-1]:
        raise _unknown(step)
    return step[step.index(flag) + 1]


def read_plan(output: str, command: Command, folder: Path) -> Plan | None:
    """Return None if nvcc only passes the source to the host compiler."""
    env, steps = _steps(output)
    tools: dict[str, list[list[str]]] = {"cudafe++": [], "cicc": [], "ptxas": [], "fatbinary": []}
    preprocessors, compiles = {}, []
    for step in steps:
        if (tool := Path(step[0]).name) in tools:
            tools[tool].append([word for word in step if word != "--gen_module_id_file"])
        elif "-E" in step and step[-3:-1] == [command.source, "-o"]:
            preprocessors[step[-1]] = step
        elif "-c" in step and step[-2:] == ["-o", command.output]:
            compiles.append(step)
        else:
            raise _unknown(step)
    if steps == compiles:
        return None
    if not len(tools["cudafe++"]) == len(tools["fatbinary"]) == len(compiles) == 1:
        raise UncacheableError("nvcc's steps are not the usual ones")
    (cudafe,), (fatbinary,), (compile_step,) = tools["cudafe++"], tools["fatbinary"], compiles
    names: dict[str, str] = {}

    def name(path: str, new: str) -> None:
        if new in names.values():  # two steps for one architecture
            raise UncacheableError("nvcc's steps are not the usual ones")
        names[Path(path).name] = new

    def preprocessor(step: list[str], new: str) -> list[str]:
        texts = [word for word in step if word in preprocessors]
        if len(texts) != 1:
            raise _unknown(step)
        name(texts[0], new)
        return preprocessors.pop(texts[0])

    host_preprocess = preprocessor(cudafe, HOST_TEXT)
    name(value(cudafe, "--gen_c_file_name"), HOST_SOURCE)
    name(value(cudafe, "--module_id_file_name"), "host.id")
    by_ptx = {}
    for cicc in tools["cicc"]:
        arch = value(cicc, "-arch")
        by_ptx[value(cicc, "-o")] = Slice(arch, preprocessor(cicc, f"{arch}.ii"), cicc)
        for flag in _CICC_OUTPUTS.keys() & cicc:
            name(value(cicc, flag), f"{arch}.{_CICC_OUTPUTS[flag]}")
        names[value(cicc, "--include_file_name")] = FATBIN
    for ptxas in tools["ptxas"]:
        sources = [by_ptx[word] for word in ptxas if word in by_ptx]
        target = next((word[6:] for word in ptxas if word.startswith("-arch=")), "")
        if len(sources) != 1 or not target:
            raise _unknown(ptxas)
        sources[0].ptxas.append(ptxas)
        if "-o" in ptxas:  # without it, ptxas only checks the PTX
            name(value(ptxas, "-o"), f"{sources[0].name}.{target}.cubin")
    slices = list(by_ptx.values())
    stub = names.get(value(cudafe, "--stub_file_name"))
    leading = next((each for each in slices if f"{each.name}.stub.c" == stub), None)
    if not leading or preprocessors:
        raise UncacheableError("nvcc's steps are not the usual ones")

    fatbinary[:] = [word for word in fatbinary if not word.startswith("--create=")]
    for step in [host_preprocess, cudafe, fatbinary, compile_step]:
        _rename(step, names, folder)
    cudafe[cudafe.index("--stub_file_name") + 1] = STUB
    for each in slices:
        for step in [each.preprocess, each.cicc, *each.ptxas]:
            _rename(step, names, folder)
        each.cicc[each.cicc.index("--module_id_file_name") + 1] = f"{folder}/{each.name}.id"
    release = re.findall(r"-D__CUDACC_VER_M..OR__=(\d+)", " ".join(host_preprocess))
    return Plan(
        env,
        tuple(map(int, release)),
        host_preprocess,
        cudafe,
        slices,
        leading,
        fatbinary,
        compile_step,
    )


def _steps(output: str) -> tuple[dict[str, str], list[list[str]]]:
    env, steps = dict(os.environ), []
    for line in output.split("\n"):
        if not line.startswith("#$ ") or line.startswith("#$ rm "):
            continue
        if variable := re.fullmatch(r"#\$ (\w+)=(.*)", line):
            env[variable[1]] = variable[2]
            continue
        line = line[3:].replace(_CICC, shlex.quote(f"{env.get('CICC_PATH')}/cicc"), 1)
        if not _PLAIN_LINE.fullmatch(line) or not line.strip():
            raise UncacheableError("a flag that nvcc leaves to the shell")
        step = shlex.split(line)
        if "/" not in step[0]:
            found = (Path(folder, step[0]) for folder in env["PATH"].split(":"))
            step[0] = str(next(filter(Path.is_file, found), step[0]))
        steps.append(step)
    return env, steps


def _rename(step: list[str], names: dict[str, str], folder: Path) -> None:
    def renamed(match: re.Match[str]) -> str:
        if match[1] not in names:
            raise _unknown(step)
        return f"{folder}/{names[match[1]]}" if match[0] != match[1] else names[match[1]]

    step[1:] = [_TEMPORARY.sub(renamed, word) if "tmpxft_" in word else word for word in step[1:]]


def _unknown(step: list[str]) -> UncacheableError:
    return UncacheableError(f"an unknown step of nvcc's: {Path(step[0]).name}")
