import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.plans import Run, make_bundle, shell_test

from gpuyard.errors import RunError
from gpuyard.testing.runner.bundle import unpack
from gpuyard.testing.runner.bundle_entry import is_intact
from gpuyard.testing.runner.plan import move_paths


@pytest.fixture
def bundle(repo):
    repo.write({"data/input.txt": "42", "data/unnamed.txt": ""})
    (repo.root / "data/link").symlink_to(repo.root / "data/input.txt")
    test = shell_test("reads", 'test "$(cat "${1#--in=}")" = 42')
    test["command"] += ["sh", f"--in={repo.root}/data/link"]
    return make_bundle(repo.root, [test], vendor="cpu")


def test_named_files_travel_and_others_do_not(bundle, repo):
    shutil.rmtree(repo.root)
    assert Run(bundle, bare=True).counts == (1, 0, 0)
    assert not [name for name in zipfile.ZipFile(bundle).namelist() if "unnamed" in name]


def test_the_same_inputs_give_the_same_bytes(repo):
    repo.write({"tests/test_a.py": ""})
    first = make_bundle(repo.root).read_bytes()
    repo.write({"tests/test_a.py": "", "tests/__pycache__/test_a.pyc": ""})
    assert make_bundle(repo.root).read_bytes() == first


@pytest.mark.parametrize("kept", [100, 5000, -300, -1])
def test_a_truncated_bundle_is_refused(bundle, kept):
    bundle.write_bytes(bundle.read_bytes()[:kept])
    run = Run(bundle, bare=True)
    assert (run.code != 0, run.stdout) == (True, "")
    assert "copy it again" in run.stderr or "copy the bundle again" in run.stderr


def test_a_changed_bundle_is_refused(bundle):
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("extra", "")
    run = Run(bundle, bare=True)
    assert (run.code, "was changed after it was made" in run.stderr) == (7, True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1), st.integers(1, 255))
def test_every_byte_is_checked(bundle, place, flip):
    data = bytearray(bundle.read_bytes())
    data[int(place * (len(data) - 1))] ^= flip
    bundle.with_suffix(".bad").write_bytes(data)
    assert is_intact(bundle)
    assert not is_intact(bundle.with_suffix(".bad"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"files": {"__main__.py": "0" * 64}}, "differs from the manifest"),
        ({"links": {"../outside": "x"}}, "outside the bundle"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(bundle, tmp_path, change, message):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(tmp_path / "new.zip", "w") as new:
        for name in set(old.namelist()) - {"manifest.json"}:
            new.writestr(name, old.read(name))
        new.writestr("manifest.json", json.dumps(json.loads(old.read("manifest.json")) | change))
    with pytest.raises(RunError, match=message):
        unpack(tmp_path / "new.zip", tmp_path / "unpacked")


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_folder_can_be_moved_but_not_its_namesakes(old, new):
    old, new = f"/old{old}", f"/new{new}"
    before = {"command": [old, f"--in={old}/x", f"{old}2/x"]}
    assert move_paths(before, {old: new}) == {"command": [new, f"--in={new}/x", f"{old}2/x"]}


def test_a_bundle_with_pytest_tests_asks_for_pytest(repo):
    run = Run(make_bundle(Path(repo.write({"tests/test_a.py": ""}))), bare=True)
    assert (run.code, "pip install pytest" in run.stderr) == (7, True)


@pytest.mark.parametrize("repositories", [[], ["."], [".", "tests/nested"], [".."]])
def test_ignored_files_and_links_out_of_the_checkout_stay_behind(repo, tmp_path, repositories):
    names = ["test_a.py", ".env", "required.env", "nested/kept.txt", "nested/key"]
    repo.write({f"tests/{name}": "" for name in names})
    repo.write({".gitignore": "*.env", "tests/nested/.gitignore": "key"})
    repo.write({"../.gitignore": "*", "../private/key": ""})
    (repo.root / "tests/out").symlink_to(tmp_path / "private")
    (repo.root / "tests/alias").symlink_to(".env")
    for folder in repositories:
        subprocess.run(["git", "init", "-q", folder], cwd=repo.root, check=True)
    test = shell_test("reads", "true")
    test["command"] += [f"{repo.root}/tests/out/key", f"{repo.root}/tests/.env"]
    test["properties"]["REQUIRED_FILES"] = [f"{repo.root}/tests/required.env"]
    packed = zipfile.ZipFile(make_bundle(repo.root, [test])).namelist()
    expected = ["nested/.gitignore", "nested/kept.txt", "required.env", "test_a.py"]
    assert [name for name in packed if name.startswith("repository/")] == [
        f"repository/tests/{name}" for name in expected
    ]
