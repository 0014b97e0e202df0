"""Plain ctest, `gpuyard test` and a bundle must give each test the same verdict."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.gpus import fake_gpus
from support.plans import Run, read_cases, shell_test

from gpuyard.testing.listing import list_ctests
from gpuyard.testing.runner.ctest_file import write_test_file
from gpuyard.toolchain.programs import cmake_program

START = """
cmake_minimum_required(VERSION 3.25)
project(a NONE)
enable_testing()
macro(case name script)
  add_test(NAME ${name} COMMAND sh -c "${script}")
  set_tests_properties(${name} PROPERTIES LABELS any ${ARGN})
endmacro()
"""
CASES = r"""
case(green true)
case(red "exit 3")
case(crash "kill -SEGV $$" WILL_FAIL ON)
case(expected false WILL_FAIL ON)
case(unexpected true WILL_FAIL ON)
case(late "sleep 9" TIMEOUT 0.1)
case(late_and_expected "sleep 9" TIMEOUT 0.1 WILL_FAIL ON)
case(unlimited "sleep 1.3" TIMEOUT 0)
case(projects_limit "sleep 9")
case(after_match "echo go && sleep 9" TIMEOUT 20)
set_property(TEST after_match PROPERTY TIMEOUT_AFTER_MATCH 0.1 go)
case(signalled "trap 'exit 0' INT && sleep 9" TIMEOUT 0.1 TIMEOUT_SIGNAL_NAME SIGINT
  TIMEOUT_SIGNAL_GRACE_PERIOD 0.1)
case(dollar "echo OK" PASS_REGULAR_EXPRESSION "OK$")
case(brace "echo 'bad{2}'" FAIL_REGULAR_EXPRESSION "bad{2}")
case(class "echo 1" PASS_REGULAR_EXPRESSION "[[:digit:]]")
case(crlf "/bin/echo -e 'ERROR\\\\r'" FAIL_REGULAR_EXPRESSION "ERROR\n")
case(late_child "(sleep 0.2 && echo ERROR) &" FAIL_REGULAR_EXPRESSION ERROR)
case(flood "echo ERROR && yes 0123456789 | head -c 5000000" FAIL_REGULAR_EXPRESSION ERROR)
case(matched_despite_code "echo fine && false" PASS_REGULAR_EXPRESSION fine)
case(semicolon "echo a" PASS_REGULAR_EXPRESSION x)
set_property(TEST semicolon PROPERTY PASS_REGULAR_EXPRESSION [=[a\;b]=] "[x;y]")
case(skip_code "exit 77" SKIP_RETURN_CODE 77)
case(skip_zero true SKIP_RETURN_CODE 0)
case(skip_text "echo SKIP && false" SKIP_REGULAR_EXPRESSION SKIP)
case(disabled false DISABLED ON)
case(no_file true REQUIRED_FILES gone)
case(no_folder true WORKING_DIRECTORY gone)
case(setup false FIXTURES_SETUP broken)
case(user true FIXTURES_REQUIRED broken)
case(shy_setup "exit 77" FIXTURES_SETUP shy SKIP_RETURN_CODE 77)
case(shy_user true FIXTURES_REQUIRED shy)
add_test(NAME made_later COMMAND ${CMAKE_BINARY_DIR}/made)
set_tests_properties(made_later PROPERTIES FIXTURES_REQUIRED program)
case(make "cp /bin/true made" FIXTURES_SETUP program)
case(unmake "rm made" FIXTURES_CLEANUP program)
add_test(NAME no_program COMMAND ${CMAKE_BINARY_DIR}/gone/true)
add_test(NAME not_on_path COMMAND no-such-program)
set_tests_properties(not_on_path PROPERTIES WILL_FAIL ON)
add_test(NAME other_config COMMAND false CONFIGURATIONS Debug)
add_test(NAME empty_argument COMMAND test "" = "")
add_test(NAME uses_cmake COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/script.cmake)
case(variables "test $A = z:x=y" ENVIRONMENT A=x=y ENVIRONMENT_MODIFICATION A=path_list_prepend:z)
case(exported "test -z $EXPORTED")
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_SOURCE_DIR}/export.cmake)
case(groups "test -z $CTEST_RESOURCE_GROUP_COUNT" RESOURCE_GROUPS "2,gpus:1")
case(ignored false)
add_test(NAME no_run_bit COMMAND ${CMAKE_SOURCE_DIR}/true)
case(between_hooks "test -f hooked")
configure_file(CTestCustom.cmake . COPYONLY)
set(DART_TESTING_TIMEOUT 1)
include(CTest)
"""
FILES = {
    "gpuyard.toml": "[backend.cpu]",
    "script.cmake": "include(CMakePrintHelpers)",
    "true": "exit 1",  # a program of that name is on PATH
    "export.cmake": "set(ENV{EXPORTED} 1)",
    "CTestCustom.cmake": """
        set(CTEST_CUSTOM_TESTS_IGNORE ignored)
        set(CTEST_CUSTOM_PRE_TEST "touch hooked")
        set(CTEST_CUSTOM_POST_TEST "rm hooked")
    """,
}


def plain_verdicts(folder):
    """Read ctest's own summary: its JUnit file calls a test that could not start skipped."""
    command = [cmake_program("ctest"), "-C", "Release", "-j4"]
    text = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    verdicts = dict.fromkeys(re.findall(r"Test +#\d+: (\S+)", text), "passed")
    for name, state in re.findall(r"^\t *\d+ - (\S+) \((.*?)\)", text, re.MULTILINE):
        verdicts[name] = "skipped" if state in ("Skipped", "Disabled") else "failure"
    return verdicts


def verdicts(cases):
    return {name: text.partition(":")[0] for name, text in cases.items()}


def test_every_verdict_is_that_of_ctest(repo, cli, tmp_path):
    repo.write(FILES | {"CMakeLists.txt": START + CASES})
    here = cli("test", "cpu", "--no-cache", "--jobs=4", "--json", code=1).json
    expected = plain_verdicts(repo.root / "build/cpu-release/packages/project")
    assert set(expected.values()) == {"passed", "failure", "skipped"}
    assert verdicts(read_cases(here["junit"])) == expected
    cli("bundle", "cpu", "--no-cache", "--output", tmp_path / "a.pyz")
    shutil.rmtree(repo.root)
    run = Run(tmp_path / "a.pyz", "--jobs=4", bare=True, env={"PATH": "/usr/bin:/bin"})
    assert verdicts(run.cases) == expected


def test_a_bundle_carries_ctest_and_stays_small(repo, cli):
    repo.write({"gpuyard.toml": "[backend.cpu]", "CMakeLists.txt": START + "case(green true)"})
    made = cli("bundle", "cpu", "--no-cache", "--json").json
    assert made["size"] < 10 << 20  # which leaves a project 5 MiB of the 15
    assert Run(Path(made["path"]), bare=True, env={"PATH": "/none"}).counts == (1, 0, 0)


def test_filter_verbose_and_lists_of_backends(repo, cli):
    cases = """
        case(setup "echo from-setup" FIXTURES_SETUP data)
        case(wanted "echo from-wanted" FIXTURES_REQUIRED data)
        case(other false)
    """
    tests = "def test_wanted(): print('from-pytest')\ndef test_other(): assert False"
    repo.write(
        {"gpuyard.toml": "[backend.cpu]", "CMakeLists.txt": START + cases, "tests/test_a.py": tests}
    )
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = cli("test", "all", "--no-cache", "--filter=want.d", "--verbose", "--json", env=env)
    assert (done.json["passed"], done.json["failed"]) == (3, 0)
    assert set(re.findall(r"from-(\w+)", done.stderr)) == {"setup", "wanted", "pytest"}
    nothing = cli("test", "cpu,cpu", "--no-cache", "--filter=zzz", "--allow-skip", env=env, code=7)
    assert 'no test matches "zzz"' in nothing.stderr


def test_a_build_waits_for_the_tests_of_its_cell(repo, cli):
    probe = 'case(locked "! flock --nonblock ../../.lock true")'
    repo.write({"gpuyard.toml": "[backend.cpu]", "CMakeLists.txt": START + probe})
    assert cli("test", "cpu", "--no-cache", "--json").json["passed"] == 1


WORDS = st.text('a é$"\\;[]{}#()@\n\r\t=', max_size=6)


@settings(max_examples=25)
@given(st.lists(WORDS, max_size=4), WORDS.filter(lambda word: not set(word) & set("\\[]")))
def test_any_text_reaches_ctest_as_it_is(arguments, value):
    test = shell_test("t", "true", ENVIRONMENT=[f"A={value}", "B=1"])
    test["command"] += arguments
    with tempfile.TemporaryDirectory() as folder:
        write_test_file(Path(folder), [test])
        [listed], _ = list_ctests(Path(folder), "Release", {})
    assert listed["command"][1:] == test["command"][1:]
    assert listed["properties"]["ENVIRONMENT"] == test["properties"]["ENVIRONMENT"]


DRIVER_PROJECT = {
    "gpuyard.toml": '[backend."cuda-13.2"]\n[package.p]\npath = "."\nlibs = ["cuda-driver"]',
    "t.c": r"""
        #include <cuda.h>
        #include <stdio.h>
        int main(int argc, char **argv) {
          return argv[1][8] == 'l' ? puts("Driver.\n  Starts") < 0 : cuInit(0);
        }
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(p C)
        find_package(CUDAToolkit REQUIRED)
        add_executable(t t.c)
        target_link_libraries(t CUDA::cuda_driver)
        enable_testing()
        include(GoogleTest)
        gtest_discover_tests(t TEST_PREFIX built.)
        gtest_discover_tests(t TEST_PREFIX listed. DISCOVERY_MODE PRE_TEST)
    """,
}


@pytest.mark.sdk
def test_a_program_that_links_the_driver_lists_its_tests_without_one(repo, cli, tmp_path_factory):
    repo.write(DRIVER_PROJECT)
    bundle = Path(cli("bundle", "cuda-13.2", "--no-cache", "--json").json["path"])
    assert Run(bundle, bare=True).counts == (0, 0, 2)
    cases = Run(bundle, bare=True, env=fake_gpus(tmp_path_factory)).cases  # the stub would fail
    assert cases == {"built.Driver.Starts": "passed", "listed.Driver.Starts": "passed"}
