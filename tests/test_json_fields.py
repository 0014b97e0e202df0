"""Commands print the JSON fields that the manual lists."""

import re
from pathlib import Path

from support import projects

DOCS = Path(__file__).parents[1] / "docs"
MANUAL = "\n".join(page.read_text() for page in DOCS.rglob("*.md"))
COMMANDS = [
    ["build", "cpu", "--no-cache"],
    ["matrix"],
    ["env", "cpu"],
    ["bundle", "cpu", "--no-cache"],
    ["gc"],
    ["mirror", "mirror"],
    ["clean"],
]


def section(heading):
    [text] = re.findall(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", MANUAL, re.MULTILINE | re.DOTALL)
    return text


def fields(text):
    return set(re.findall(r"`(\w+)`", text))


def test_the_documented_fields_are_printed(repo, cli):
    repo.write(projects.library("core") | {"gpuyard.toml": "[backend.cpu]\n[package.core]"})
    (cell,) = cli("report", "--json").json["cells"]
    first_column = re.findall(r"^\|(.*?)\|", section("report --json"), re.MULTILINE)
    assert {"name"} < fields("".join(first_column)) <= set(cell)

    for command in COMMANDS:
        [row] = re.findall(rf"^\| `{command[0]}` \|(.*)", section("JSON"), re.MULTILINE)
        printed = set(re.findall(r'"(\w+)":', cli(*command, "--json").stdout))
        listed = fields(re.sub(r"\(.*?\)", "", row))  # brackets hold values, and optional parts
        assert listed
        assert listed <= printed, command
