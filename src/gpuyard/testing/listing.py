"""Ask CTest which tests a folder has."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuyard import process
from gpuyard.errors import RunError
from gpuyard.testing.runner.plan import CTest
from gpuyard.toolchain.programs import cmake_program

TEST_FILE = "CTestTestfile.cmake"


def list_ctests(folder: Path, build_type: str, env: Mapping[str, str]) -> list[CTest]:
    if not (folder / TEST_FILE).is_file():
        return []
    # CTest leaves logs even when it only lists, and the folder may be in the prefix.
    logs = folder / "Testing"
    had_logs = logs.exists()
    command = [str(cmake_program("ctest")), "--show-only=json-v1", "--build-config", build_type]
    done = process.run(command, cwd=folder, env=env)
    if not had_logs:
        shutil.rmtree(logs, ignore_errors=True)
    if done.returncode:
        raise RunError(
            f"ctest cannot list the tests in {folder}:\n{done.stderr.strip()}",
            "run `ctest --show-only` there",
        )
    # Scripts that discover tests may print before the document starts.
    document = json.loads(done.stdout[done.stdout.rfind("\n{\n") + 1 :])
    return [
        CTest(
            name=test["name"],
            command=test.get("command", []),
            properties={entry["name"]: entry["value"] for entry in test.get("properties", [])},
            sdk_loader=False,
        )
        for test in document["tests"]
    ]
