from xml.etree import ElementTree

ONLY_RELEASE_PASSES = """
    cmake_minimum_required(VERSION 3.25)
    project(a NONE)
    enable_testing()
    add_test(NAME released COMMAND test ${CMAKE_BUILD_TYPE} = Release)
"""


def test_every_build_type_is_tested_in_one_run(repo, cli):
    config = '[backend.cpu]\nbuild_types = ["Release", "Debug"]'
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": ONLY_RELEASE_PASSES})
    summary = cli("test", "cpu", "--json", code=1).json
    assert (summary["passed"], summary["failed"]) == (1, 1)
    suites = ElementTree.parse(summary["junit"]).iter("testsuite")
    assert {suite.get("name"): suite.get("failures") for suite in suites} == {
        "project (Release)": "0",
        "project (Debug)": "1",
    }
    assert cli("test", "cpu", "--build-type=Release", "--json").json["passed"] == 1
