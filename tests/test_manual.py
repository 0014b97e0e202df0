"""The manual's examples work, and its reference matches the commands."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpuyard.ci.config import SETTINGS_FILE, read_ci_settings
from gpuyard.cli.table import COMMANDS
from gpuyard.flags import asks_for_help, read_words
from gpuyard.model.workspace import load_workspace

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "packages/README.md", *sorted(PROJECT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(markdown):
    return re.findall(r"^```(\w*)\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


@pytest.mark.sdk
def test_the_tutorial_runs_as_written(repo):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = ""
    tutorial = (PROJECT / "docs/quickstart.md").read_text()
    for language, text in blocks(tutorial):
        if language == "sh":
            done = subprocess.run(
                ["bash", "-ec", text], cwd=repo.root, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, text + done.stdout + done.stderr
            printed = done.stdout + done.stderr
        elif language == "text":
            assert text in printed
        else:
            repo.write({text.split()[1]: text})
    assert (repo.root / "dist/tests.pyz").is_file()


def test_every_config_example_loads(repo):
    examples = [text for language, text in blocks(MANUAL) if language == "toml"]
    assert examples
    for text in examples:
        if text.startswith(f"# {SETTINGS_FILE}"):
            read_ci_settings(repo.write({SETTINGS_FILE: text}))
        elif not text.startswith("# pyproject.toml"):
            load_workspace(repo.write({"gpuyard.toml": text.replace("…", "0" * 64)}))


def test_every_example_command_has_real_flags():
    examples = [
        line
        for _, text in blocks(MANUAL)
        for line in re.findall(r"^(?:\$ |\./dev |\w+=\S+ )*gpuyard (\w(?:.*\\\n)*.*)", text, re.M)
    ]
    assert len(examples) > 20
    for line in (example.replace("\\\n", "") for example in examples):
        words = shlex.split(re.split(r" [|>&]| -- ", line)[0], comments=True)
        if not asks_for_help(words):
            read_words(line, COMMANDS[words[0]].flags, words[1:])


def test_every_command_named_in_the_text_has_real_flags():
    flags = {name: {"--help", *(f.spelling for f in it.flags)} for name, it in COMMANDS.items()}
    mentions = re.findall(r"`gpuyard ([a-z][a-z-]*)([^`]*)`", MANUAL)
    assert len(mentions) > 10
    for command, rest in mentions:
        assert set(re.findall(r"--[a-z-]+", rest.partition(" -- ")[0])) <= flags[command], command


def test_the_reference_has_every_config_key():
    schema = json.loads((PROJECT / "docs/gpuyard.schema.json").read_text())
    tables = [schema, *schema["$defs"].values()]
    keys = {key for table in tables for key in table.get("properties", ())}
    quoted = re.findall(r"`([^`\n]+)`", (PROJECT / "docs/config.md").read_text())
    assert keys
    assert not keys - set(re.findall(r"\w+", " ".join(quoted)))


def test_the_generated_reference_is_current():
    files = runpy.run_path(str(PROJECT / "tools/update_docs.py"))["generated_files"]()
    for path, text in files.items():
        assert path.read_text(encoding="utf-8") == text, f"{path} is stale: run `./dev nox -s docs`"


@pytest.mark.parametrize("page", [*PAGES, PROJECT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (PROJECT / "README.md").read_text()))
    assert linked == {page.name for page in PROJECT.glob("docs/*.md")}


def test_no_message_names_a_page_of_the_manual():
    """The manual is not installed with gpuyard."""
    sources = [*PROJECT.glob("src/**/*.py"), *PROJECT.glob("third_party/**/*.py")]
    assert sources
    assert not [path for path in sources if re.search(r"docs/[\w-]+\.md", path.read_text())]


def test_the_contributors_pages_name_every_layer_and_only_real_paths():
    source = PROJECT / "src/gpuyard"
    page = "".join((PROJECT / f"docs/{n}.md").read_text() for n in ("architecture", "contributing"))
    paths = set(re.findall(r"`([\w/]+(?:/|\.py)|\w+/[\w/]+\.\w+)`", page))
    roots = [source, PROJECT, source / "vendors/cuda"]
    assert not [path for path in paths if not any((root / path).exists() for root in roots)]
    layers = {f"{path.parent.name}/" for path in source.glob("*/__init__.py")}
    layers |= {path.name for path in source.glob("[a-z]*.py")}
    assert not layers - paths
