import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.gpus import fake_gpus
from support.plans import Run, make_bundle

pytestmark = pytest.mark.slow

MARKED = """
    import pytest

    def test_host(gpuyard_vendor, gpuyard_prefix):
        assert gpuyard_prefix.name == "prefix"

    @pytest.mark.gpu
    def test_marked(): pass

    def test_fixture(gpuyard_device):
        assert (gpuyard_device.name, gpuyard_device.driver) == ("Fake 0", "13.0")

    @pytest.mark.gpu(min_arch="sm_100")
    def test_blackwell(): pass

    @pytest.mark.gpu(vendor="rocm")
    def test_amd(): pass

    @pytest.mark.vendor("cpu")
    def test_reference(): pass
"""


def test_a_crash_or_hang_fails_one_test_and_the_rest_run(repo):
    tests = """
        import ctypes, os, time, pytest

        @pytest.fixture
        def spoils():
            yield
            raise RuntimeError("in teardown")

        def test_first(): pass
        def test_crashes(): print("last words"); ctypes.string_at(1)
        def test_hangs(): time.sleep(600)
        def test_exits(): os._exit(0)
        def test_fails(): assert 1 + 1 == 3
        def test_teardown(spoils): pass
        @pytest.mark.xfail(reason="known")
        def test_known(): assert False
        def test_last(): pass
    """
    repo.write({"tests/test_a.py": tests, "tests/test_b.py": "import absent"})
    run = Run(make_bundle(repo.root, vendor="cpu"), "--timeout", "2")
    assert run.cases == {
        "test_b.py": "failure: ModuleNotFoundError: No module named 'absent'",
        "test_a.py::test_first": "passed",
        "test_a.py::test_crashes": "failure: crashed: Segmentation fault",
        "test_a.py::test_hangs": "failure: timed out after 2 s",
        "test_a.py::test_exits": "failure: exited with code 0",
        "test_a.py::test_fails": "failure: assert (1 + 1) == 3",
        "test_a.py::test_teardown": "failure: RuntimeError: in teardown",
        "test_a.py::test_known": "skipped: expected to fail: known",
        "test_a.py::test_last": "passed",
    }
    assert run.code == 1
    assert "last words" in run.stderr
    assert "in test_hangs" in run.stderr


def test_tests_share_one_interpreter_and_its_fixtures(repo):
    tests = """
        import pytest

        @pytest.fixture(scope="module")
        def seen(): return []

        @pytest.mark.parametrize("n", range(20))
        def test_counts(seen, n):
            assert len(seen) == n
            seen.append(n)
    """
    repo.write({"tests/test_a.py": tests})
    assert Run(make_bundle(repo.root, vendor="cpu")).counts == (20, 0, 0)


def test_a_broken_conftest_is_a_failure(repo):
    repo.write({"tests/test_a.py": "def test_a(): pass", "tests/conftest.py": "import absent"})
    run = Run(make_bundle(repo.root, vendor="cpu"))
    assert (run.code, run.counts) == (1, (0, 1, 0))
    assert "No module named 'absent'" in run.stderr


def test_markers_choose_by_vendor_and_architecture(repo, tmp_path_factory):
    repo.write({"tests/test_a.py": MARKED})
    run = Run(make_bundle(repo.root), env=fake_gpus(tmp_path_factory))
    assert run.cases == {
        "test_a.py::test_host": "passed",
        "test_a.py::test_marked": "passed",
        "test_a.py::test_fixture": "passed",
        "test_a.py::test_blackwell": "skipped: needs sm_100 or later, and the GPU is sm_90",
    }
    assert run.json["ran_on_gpu"] == 2
    recorded = ElementTree.parse(run.junit).find("testsuite/properties/property[@name='device']")
    assert recorded.get("value") == "Fake 0 (sm_90, driver 13.0)"


def test_without_a_gpu_only_host_tests_run(repo):
    repo.write({"tests/test_a.py": MARKED})
    run = Run(make_bundle(repo.root))
    assert (run.code, run.counts) == (0, (1, 0, 3))
    assert run.cases["test_a.py::test_marked"].startswith("skipped: no NVIDIA")


def test_a_cpu_build_has_no_gpu_tests_to_skip(repo):
    repo.write({"tests/test_a.py": MARKED})
    run = Run(make_bundle(repo.root, vendor="cpu"), env={"CI": "true"})
    assert (run.code, run.counts) == (0, (2, 0, 0))


def test_a_misspelt_vendor_is_a_failure(repo):
    repo.write({"tests/test_a.py": 'import pytest\n@pytest.mark.vendor("cdua")\ndef test_a(): ...'})
    run = Run(make_bundle(repo.root))
    assert run.code == 1
    assert "a vendor is one of cuda, rocm, cpu" in run.stderr


def test_gpu_memory_is_freed_and_a_fault_spoils_no_later_test(repo, tmp_path_factory):
    tests = """
        import ctypes
        driver = ctypes.CDLL("libcuda.so.1")

        def test_round_trip(gpuyard_gpu):
            assert gpuyard_gpu.stream()
            assert gpuyard_gpu.download(gpuyard_gpu.upload(b"a\\0b"), 3) == b"a\\0b"
        def test_freed(): assert ctypes.c_int.in_dll(driver, "live").value == 0
        def test_faults(gpuyard_gpu): driver.fake_fault()
        def test_after(gpuyard_gpu): gpuyard_gpu.synchronize()
    """
    repo.write({"tests/test_a.py": tests})
    run = Run(make_bundle(repo.root), env=fake_gpus(tmp_path_factory))
    assert run.counts == (3, 1, 0)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in run.cases["test_a.py::test_faults"]


def test_the_plugin_leaves_other_projects_alone(repo):
    tests = """
        import sys, pytest

        @pytest.mark.gpu(count=2)
        def test_runs():
            assert "gpuyard.testing.plugin" in sys.modules
            assert not [name for name in sys.modules if name.startswith("gpuyard.vendors.")]
    """
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-p", "no:hypothesispytest"]
    shown = subprocess.check_output(command, cwd=repo.write({"test_a.py": tests}), text=True)
    assert "1 passed" in shown
