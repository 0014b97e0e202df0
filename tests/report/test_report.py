import json
import os
import re
from html.parser import HTMLParser

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import binaries, projects

from gpuyard.audit.binary import read_binary
from gpuyard.errors import RunError
from gpuyard.report import junit
from gpuyard.report.gpus import supported_gpus
from gpuyard.testing.runner.junit import write_junit
from gpuyard.testing.runner.results import CaseResult, RunResult

CELL = "cuda-13.2-sm_80-sm_90-compute_90-release"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self._parts = set(), [], []
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self._parts.append(data)


def page_of(repo, cli):
    return Page(repo.root / cli("report").stdout.strip())


def record_tests(folder, *results):
    outcome = RunResult(folder.name, results, [], "no driver here", {}, "", 1.0)
    write_junit(outcome, folder / "junit.xml")


@pytest.fixture
def built(repo):
    """The folder of a CUDA cell as a build leaves it, with a made-up library."""
    config = '[backend."cuda-13.2"]\narchs = "80 90+PTX"\n[backend.cpu]\n[package.core]'
    repo.write({"gpuyard.toml": config})
    folder = repo.root / "build" / CELL
    (folder / "prefix/lib").mkdir(parents=True)
    library = binaries.library(binaries.fatbin("sm_80", "sm_90", "compute_90"))
    (folder / "prefix/lib/libcore.so").write_bytes(library)
    os.utime(folder / "prefix/lib/libcore.so", (1000, 1000))
    record = {
        "format": 1,
        "backend": "cuda-13.2",
        "archs": ["sm_80", "sm_90", "compute_90"],
        "build_type": "Release",
        "toolchain": "nvcc 13.2",
        "packages": {"core": {"binaries": {"prefix/lib/libcore.so": []}, "seconds": 75.2}},
        "third_party": {},
    }
    (folder / "record.json").write_text(json.dumps(record))
    return folder


def test_follows_real_builds_of_some_packages_and_of_all(repo, cli):
    config = "[backend.cpu]\n[package.one]\n"
    files = projects.library("one") | projects.library("two")
    repo.write(files | {"gpuyard.toml": config + "[package.two]"})
    record = repo.root / "build/cpu-release/record.json"

    def packages():
        (cell,) = cli("report", "--json").json["cells"]
        return cell["packages"]

    cli("build", "cpu", "--no-cache", "--package", "one")
    assert {name: each["built"] for name, each in packages().items()} == {"one": True, "two": False}
    cli("build", "cpu", "--no-cache", "--package", "two")
    found = packages()
    assert [each["binaries"][0]["path"] for each in found.values()] == [
        "lib/libone.so",
        "lib/libtwo.so",
    ]
    assert found["one"]["seconds"] > 0

    written = record.stat().st_mtime_ns
    cli("build", "cpu", "--no-cache")
    assert record.stat().st_mtime_ns == written
    repo.write({"gpuyard.toml": config})
    cli("build", "cpu", "--no-cache")
    assert list(packages()) == ["one"]


def test_unbuilt_cells_are_shown_as_such_and_nothing_is_fetched(repo, cli, home):
    config = '[backend."cuda-13.2"]\narchs = "native"\n[backend."rocm-5.7"]\narchs = "gfx1030"'
    repo.write({"gpuyard.toml": config + "\n[package.core]"})
    text = page_of(repo, cli).text
    assert "0 of 2 cells built" in text
    assert "rocm-5.7 Release gfx1030 cell not built" in text
    assert not home.exists()


def test_shows_bytes_by_architecture_gpus_and_build_time(repo, cli, built):
    cell, unbuilt = cli("report", "--json").json["cells"]
    (binary,) = cell["packages"]["core"]["binaries"]
    images = read_binary(built / "prefix/lib/libcore.so").images
    assert binary["archs"] == {str(image.arch): image.size for image in images}
    assert binary["ptx_needs"] == {"compute_90": "driver 575+"}
    assert (cell["built"], cell["tests"], unbuilt["built"]) == (True, None, False)
    text = page_of(repo, cli).text
    assert "built in 1 min 15 s" in text
    assert "V100 sm_70 does not run" in text
    assert "B200 sm_100 PTX, driver 575+" in text
    assert "no test results" in text


def test_a_built_cell_that_the_config_lacks_is_marked(repo, cli, built):
    repo.write({"gpuyard.toml": "[backend.cpu]"})
    assert "compute_90 not in the config" in page_of(repo, cli).text


def gpus_of(tmp_path, data):
    (tmp_path / "lib.so").write_bytes(data)
    return {
        fit.arch: (fit.runs, *fit.given) for fit in supported_gpus(read_binary(tmp_path / "lib.so"))
    }


def test_ptx_needs_a_newer_driver_than_machine_code(tmp_path):
    found = gpus_of(tmp_path, binaries.library(binaries.fatbin("sm_80", "compute_80")))
    assert found["sm_75"] == ("no",)
    assert found["sm_89"] == ("machine code", "driver 525+")
    assert found["sm_90"] == ("PTX", "driver 575+")
    assert "gfx90a" not in found


def test_a_gpu_that_only_some_kernels_serve_is_not_shown_as_served(tmp_path):
    data = binaries.library(binaries.fatbin("sm_80", "sm_90"), binaries.fatbin("sm_80"))
    found = gpus_of(tmp_path, data)
    assert (found["sm_80"][0], found["sm_90"][0]) == ("machine code", "partly")


def test_code_that_cannot_be_read_is_not_shown_as_host_code(repo, cli, built):
    (built / "prefix/lib/libcore.so").write_bytes(binaries.elf([(".nv_fatbin", None)]))
    text = page_of(repo, cli).text
    assert "unknown: it has a .nv_fatbin section" in text and "host code only" not in text


def test_amd_gpus_show_the_mode_that_the_code_needs(tmp_path):
    found = gpus_of(tmp_path, binaries.bundle("gfx90a:xnack-", "gfx1030"))
    assert found["gfx90a"] == ("machine code", "xnack off")
    assert found["gfx1030"] == ("machine code",)
    assert found["gfx942"] == ("no",)


def test_skips_and_failures_are_shown_with_their_reasons(repo, cli, built):
    record_tests(
        built,
        CaseResult("core", "adds", "passed"),
        CaseResult("core", "launches", "skipped", reason="no GPU"),
        CaseResult("core", "copies", "skipped", reason="no GPU"),
        CaseResult("core", "divides", "failed", reason="exit code 3", output="expected 2"),
    )
    tests = cli("report", "--json").json["cells"][0]["tests"]
    assert tests == {"passed": 1, "failed": 1, "skipped": 2, "stale": False}
    text = page_of(repo, cli).text
    assert "2 skipped no GPU core: launches core: copies" in text
    assert "failed core: divides exit code 3 expected 2" in text
    assert "Device: no driver here" in text
    assert "older than the binaries" not in text


def test_results_older_than_a_binary_are_marked(repo, cli, built):
    record_tests(built, CaseResult("core", "adds", "passed"))
    os.utime(built / "junit.xml", (999, 999))
    assert cli("report", "--json").json["cells"][0]["tests"]["stale"]
    assert "older than the binaries" in page_of(repo, cli).text


def test_the_page_stands_alone_and_text_stays_text(repo, cli, built, home):
    markup = '<script>alert("é")</script><img src="x">'
    output = f"{repo.root}/packages/a.cu and {home}/prefixes/b.h {markup}"
    record_tests(built, CaseResult("core", markup, "failed", reason=markup, output=output))
    cli("report", "--output", "new folder/pagé.html")
    page = Page(repo.root / "new folder/pagé.html")
    assert f"packages/a.cu and $GPUYARD_HOME/prefixes/b.h {markup}" in page.text
    assert str(repo.root.parent) not in page.source
    assert not page.tags & {"script", "img", "link"}
    assert page.links == [f"#{CELL}"]
    assert not re.search(r"url\(|@import", page.source)


def test_damaged_files_are_named_and_the_rest_is_reported(repo, cli, built):
    (built / "prefix/lib/libcore.so").unlink()
    (built / "junit.xml").write_text("<testsuites><test")
    done = cli("report", "--json")
    cell = done.json["cells"][0]
    assert (cell["packages"]["core"]["built"], cell["tests"]) == (False, None)
    for shown in (done.stderr, page_of(repo, cli).text):
        assert "libcore.so: No such file" in shown
        assert "junit.xml is damaged" in shown


def test_a_newer_record_is_refused(cli, built):
    (built / "record.json").write_text('{"format": 2}')
    assert "upgrade gpuyard" in cli("report", code=5).stderr


def test_an_output_that_is_a_folder_is_an_error(cli, built):
    assert "Is a directory" in cli("report", "--output", "build", code=1).stderr


def test_a_junit_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "junit.xml").open("wb") as file:
        file.truncate(junit.MAX_BYTES + 1)
    with pytest.raises(RunError, match="over the limit of 64 MiB"):
        junit.read_junit(tmp_path / "junit.xml", str)


WORDS = st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"]))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(WORDS, st.sampled_from(["failed", "skipped"]), WORDS), max_size=5))
def test_reads_back_what_the_runner_writes(tmp_path, cases):
    results = [CaseResult("core", name, status, reason=reason) for name, status, reason in cases]
    record_tests(tmp_path, *results)
    assert list(junit.read_junit(tmp_path / "junit.xml", str).results) == results
