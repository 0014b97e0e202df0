"""Ask CMake's file API what a project builds and installs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_API = Path(".cmake/api/v1")


@dataclass(frozen=True)
class CodeModel:
    # Libraries and programs, in the build folder.
    artifacts: list[Path]
    # What configuring reads, and what install() copies or runs as it is.
    inputs: list[Path]


def ask_for_code_model(build_folder: Path) -> None:
    queries = build_folder / _API / "query"
    queries.mkdir(parents=True, exist_ok=True)
    for kind in ("codemodel-v2", "cmakeFiles-v1"):
        (queries / kind).touch()


def read_code_model(build_folder: Path) -> CodeModel:
    replies = build_folder / _API / "reply"

    def read(reference: dict[str, Any]) -> Any:
        return json.loads((replies / reference["jsonFile"]).read_bytes())

    index = json.loads(max(replies.glob("index-*.json")).read_bytes())
    model = read(index["reply"]["codemodel-v2"])
    configuration = model["configurations"][0]
    targets = map(read, configuration["targets"])
    installers = [
        installer
        for entry in configuration["directories"]
        for installer in read(entry)["installers"]
    ]
    source = Path(model["paths"]["source"])
    return CodeModel(
        artifacts=[
            build_folder / artifact["path"]
            for target in targets
            if target["type"] != "OBJECT_LIBRARY"
            for artifact in target.get("artifacts", [])
        ],
        inputs=[
            *(source / entry["path"] for entry in read(index["reply"]["cmakeFiles-v1"])["inputs"]),
            *(path for entry in installers for path in _inputs(entry, source)),
        ],
    )


def _inputs(installer: dict[str, Any], source: Path) -> Iterator[Path]:
    if installer["type"] == "script":
        yield source / installer["scriptFile"]
    elif installer["type"] in ("file", "fileSet", "directory"):
        for entry in installer["paths"]:
            path = source / (entry if isinstance(entry, str) else entry["from"])
            yield path
            yield from path.rglob("*")
