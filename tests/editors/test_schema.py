import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from gpuyard.ci.config import CiSettings
from gpuyard.editors.schema import DESCRIPTIONS, config_schema, described_tables

CHECKOUT = Path(__file__).parents[2]


def test_the_committed_schema_is_current(cli):
    committed = json.loads((CHECKOUT / "docs/gpuyard.schema.json").read_text())
    assert cli("schema").json == committed, "run `./dev nox -s docs`"


def test_every_key_has_a_description_and_every_description_a_key():
    schema = config_schema()
    tables = {"Config": schema, **schema["$defs"], **described_tables(CiSettings)}
    keys = {(name, key) for name, table in tables.items() for key in table["properties"]}
    bare = {
        (name, key) for name, key in keys if "description" not in tables[name]["properties"][key]
    }
    assert not bare, f"describe these in {DESCRIPTIONS}"
    written = tomllib.loads(DESCRIPTIONS.read_text())
    del written["extends"]
    assert {(name, key) for name, table in written.items() for key in table} <= keys


def test_this_repositorys_config_is_valid():
    Draft202012Validator.check_schema(config_schema())
    config = tomllib.loads((CHECKOUT / "gpuyard.toml").read_text())
    Draft202012Validator(config_schema()).validate(config)


@pytest.mark.parametrize(
    "text", ["backend.cpu.arch = 1", "package.a.libs = 'x'", "build.jobs = 0", "sdk = [{}]"]
)
def test_what_gpuyard_refuses_the_schema_refuses(text):
    assert not Draft202012Validator(config_schema()).is_valid(tomllib.loads(text))
