"""A test stays on the GPUs that the run was given."""

import subprocess

import pytest
from support.gpus import fake_gpus
from support.plans import Run, make_bundle, shell_test

from gpuyard.toolchain.programs import cmake_program

pytestmark = pytest.mark.slow

ONE_GPU = [{"requirements": [{".type": "gpus", "slots": 100}]}]
ON_GPU_2 = 'test "$CUDA_VISIBLE_DEVICES" = 2'
SELECT = "id=${CTEST_RESOURCE_GROUP_0_GPUS#id:}; export CUDA_VISIBLE_DEVICES=${id%%,*}"
WRAPPERS = {
    "select.sh": f"{SELECT}; {ON_GPU_2}",
    "outer.sh": 'exec sh "$(dirname "$0")/select.sh"',
    "fixed.sh": "CUDA_VISIBLE_DEVICES=0 true",
    "select.cmake": f"""
        string(REGEX MATCH "[0-9]+" id $ENV{{CTEST_RESOURCE_GROUP_0_GPUS}})
        set(ENV{{CUDA_VISIBLE_DEVICES}} ${{id}})
        execute_process(COMMAND sh -c [[{ON_GPU_2}]] COMMAND_ERROR_IS_FATAL ANY)
    """,
    "select.c": """
        #include <stdlib.h>
        int main(void) {
          char id[] = {getenv("CTEST_RESOURCE_GROUP_0_GPUS")[3], 0};
          return setenv("CUDA_VISIBLE_DEVICES", id, 1) || id[0] != '2';
        }
    """,
}


@pytest.fixture
def third_gpu(tmp_path_factory):
    return fake_gpus(tmp_path_factory, "90,90,90") | {"CUDA_VISIBLE_DEVICES": "2"}


def program(name, *command, **properties):
    return shell_test(name, "", **properties) | {"command": list(map(str, command))}


def test_a_ctest_test_selects_only_its_own_gpu(repo, third_gpu):
    root = repo.write(WRAPPERS)
    subprocess.run(["cc", "select.c", "-o", "select"], cwd=root, check=True)
    asks = {"RESOURCE_GROUPS": ONE_GPU, "REQUIRED_FILES": [str(root / "select.sh")]}
    counts_from_0 = f'{ON_GPU_2} -a "$CTEST_RESOURCE_GROUP_0_GPUS" = id:0,slots:1'
    good = [
        shell_test("inline", f"{SELECT}; {ON_GPU_2}", **asks),
        program("script", "sh", root / "select.sh", **asks),
        program("nested", "sh", root / "outer.sh", **asks),
        program("cmake", cmake_program(), "-P", root / "select.cmake", **asks),
        program("compiled", root / "select", **asks),
        shell_test("set_device", counts_from_0, **asks),
        shell_test("no_groups", f'{ON_GPU_2} -a -z "$CTEST_RESOURCE_GROUP_COUNT"'),
        shell_test("property", ON_GPU_2, ENVIRONMENT=["CUDA_VISIBLE_DEVICES=0"]),
        program("env", "env", "CUDA_VISIBLE_DEVICES=0", "sh", "-c", ON_GPU_2),
        shell_test(
            "none", 'test -z "$CUDA_VISIBLE_DEVICES"', ENVIRONMENT=["CUDA_VISIBLE_DEVICES="]
        ),
    ]
    bad = [
        shell_test("two", "false", ENVIRONMENT=["CUDA_VISIBLE_DEVICES=0,1"], WILL_FAIL=True),
        program("fixed", "sh", root / "fixed.sh"),
    ]
    cases = Run(make_bundle(root, good + bad), env=third_gpu, bare=True).cases
    for test in bad:
        assert "and was given 2; leave that variable alone" in cases.pop(test["name"])
    assert cases == {test["name"]: "passed" for test in good}


def test_a_pytest_test_that_selects_another_gpu_fails(repo, third_gpu):
    select = "os.environ['CUDA_VISIBLE_DEVICES'] = '0'"
    tests = f"import os\ndef test_leaves(): {select}\ndef test_next(): pass"
    run = Run(make_bundle(repo.write({"tests/test_a.py": tests})), env=third_gpu)
    assert run.counts == (1, 1, 0)
    assert "CUDA_VISIBLE_DEVICES=0, and was given 2" in run.cases["test_a.py::test_leaves"]
    run = Run(make_bundle(repo.write({"tests/conftest.py": f"import os; {select}"})), env=third_gpu)
    assert (run.counts, "and was given 2" in run.stderr) == ((0, 1, 0), True)
