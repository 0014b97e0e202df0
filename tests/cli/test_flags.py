"""The table of flags, and the request that it gives each command that builds."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuyard.cli import cells
from gpuyard.cli.request import build_request
from gpuyard.cli.table import COMMANDS
from gpuyard.errors import ConfigError
from gpuyard.flags import Arguments, format_help, read_words, to_words
from gpuyard.model.archs import parse_arch

BUILDING = ("build", "test", "run", "bundle", "dist", "wheel", "publish", "check-includes")
VALUES = ("a", "a b", "-x", "--json", "A=B=-c d", "é", "%s", "=")
SPLIT = """
    [backend."cuda-13.2"]
    archs = ["80", "90"]
    split = true
    [package.plain]
    [package.app]
    arch.80.options.ARCH = "sm_80"
    arch.90.options.ARCH = "sm_90"
"""


def request_of(line, choose=cells.every_cell):
    name, *words = line.split()
    flags = COMMANDS[name].flags
    return build_request(Arguments(flags, read_words(name, flags, words)), choose)


@pytest.mark.parametrize("name", BUILDING)
def test_every_command_that_builds_takes_the_same_flags(repo, monkeypatch, name):
    monkeypatch.chdir(repo.write({"gpuyard.toml": ""}))
    jobs = "--jobs 7 --build-jobs 3" if name == "test" else "--jobs 3"
    asked = request_of(f"{name} -DA=1=2 cpu -D B=x --explain --no-cache --offline --verbose {jobs}")
    assert (asked.defines, asked.jobs, asked.cache) == ({"A": "1=2", "B": "x"}, 3, False)
    assert asked.explain and asked.verbose and asked.store.offline
    plain = request_of(f"{name} cpu" + (" --jobs 7" if name == "test" else ""))
    assert (plain.defines, plain.jobs, plain.cache, plain.explain) == ({}, None, True, False)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_flags_that_are_passed_on_are_read_back_the_same(command):
    rng = random.Random(command.name)
    for _ in range(10):
        texts = {}
        for flag in command.flags:
            several = rng.sample(VALUES, rng.randrange(3))
            texts[flag.key] = {
                "switch": rng.random() < 0.5,
                "value": rng.choice([*VALUES, "", flag.default]),
                "positional": rng.choice(["a", "a b", "build"]),
            }.get(flag.kind, several)
        assert read_words(command.name, command.flags, to_words(command.flags, texts)) == texts


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_any_words_give_flags_or_a_usage_error(command):
    rng = random.Random(command.name)
    pool = [
        *VALUES,
        "",
        "-",
        "--",
        "-D",
        "-D=",
        "-D=--",
        *(flag.spelling for flag in command.flags),
    ]
    for _ in range(20):
        words = rng.choices(pool, k=rng.randrange(5))
        try:
            texts = read_words(command.name, command.flags, words)
        except ConfigError as error:
            assert error.hint, words
        else:
            assert list(texts) == [flag.key for flag in command.flags]
            assert not any([] in text for text in texts.values() if isinstance(text, list))


def test_help_has_the_usage_and_an_example():
    build = COMMANDS["build"]
    text = format_help("gpuyard build", build.flags, build.summary, build.example)
    assert text.startswith("usage: gpuyard build BACKEND [FLAGS]\n")
    assert "\nexample:\n  gpuyard build cuda-13.2 " in text


@pytest.mark.parametrize(
    ("flags", "gpus", "expected"),
    [
        ("", [], [["sm_80"], ["sm_90"]]),
        ("", ["sm_90"], [["sm_90"]]),
        ("", ["sm_75"], [["sm_80"], ["sm_90"]]),
        ("--package plain", ["sm_90"], [["sm_80", "sm_90"]]),
    ],
)
def test_cells_that_cannot_be_joined_are_tested_apart(repo, monkeypatch, flags, gpus, expected):
    monkeypatch.chdir(repo.write({"gpuyard.toml": SPLIT}))
    devices = [SimpleNamespace(arch=parse_arch(name), driver="13.2") for name in gpus]
    monkeypatch.setattr(cells, "find_devices", lambda vendor: devices)
    chosen = request_of(f"test cuda {flags}", cells.tested_cells).cells
    assert [list(map(str, cell.archs)) for cell in chosen] == expected


def test_a_command_for_one_cell_says_how_to_choose_among_split_ones(repo, monkeypatch):
    monkeypatch.chdir(repo.write({"gpuyard.toml": SPLIT}))

    def options(line):
        asked = request_of(line, cells.one_cell)
        [cell] = asked.cells
        [app] = [it for it in asked.workspace.packages(cell.backend) if it.name == "app"]
        return app.options_for(cell, Path())

    with pytest.raises(ConfigError) as refused:
        options("bundle cuda")
    assert "--archs sm_80" in refused.value.hint
    assert options("bundle cuda --archs sm_80")["ARCH"] == "sm_80"
