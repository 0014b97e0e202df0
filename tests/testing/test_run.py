import pytest
from support.gpus import fake_gpus, shared_library
from support.plans import Run, make_bundle, shell_test

pytestmark = pytest.mark.slow

# Like many real test programs, the second exits 0 when it finds no GPU.
HOST_AND_GPU = [shell_test("host", "true", LABELS=["host"]), shell_test("kernel", "true")]


@pytest.mark.parametrize(
    ("flags", "env", "code"),
    [
        ([], {}, 0),
        ([], {"CI": "false"}, 0),
        ([], {"CI": "true"}, 7),
        (["--require-gpu"], {}, 7),
        (["--allow-skip"], {"CI": "true"}, 0),
    ],
)
def test_no_gpu_is_a_skip_unless_one_is_required(repo, flags, env, code):
    run = Run(make_bundle(repo.root, HOST_AND_GPU), *flags, env=env, bare=True)
    assert (run.code, run.counts, run.json["ran_on_gpu"]) == (code, (1, 0, 1), 0)
    assert run.cases["kernel"].startswith("skipped: no NVIDIA")
    assert ("--allow-skip" in run.stderr) == bool(code)


def test_a_required_gpu_that_no_test_used_is_a_failure(repo, tmp_path_factory):
    bundle = make_bundle(repo.root, [shell_test("shy", "exit 77", SKIP_RETURN_CODE=77)])
    run = Run(bundle, "--require-gpu", env=fake_gpus(tmp_path_factory), bare=True)
    assert (run.code, "every GPU test was skipped" in run.stderr) == (7, True)


def test_a_run_without_tests_is_not_green(repo):
    run = Run(make_bundle(repo.root, vendor="cpu"), bare=True)
    assert (run.code, "has no tests" in run.stderr) == (7, True)


def test_tests_are_spread_over_the_visible_gpus(repo, tmp_path, tmp_path_factory):
    # Each passes only while the other is running on the other GPU.
    meet = 'touch "$AT$CUDA_VISIBLE_DEVICES"; until [ -f "$AT"0 -a -f "$AT"2 ]; do sleep .05; done'
    tests = """
        import os, time, pathlib, pytest

        @pytest.mark.parametrize("n", range(4))
        def test_meets(gpuyard_device, n):
            at = pathlib.Path(os.environ["AT"]).parent
            (at / gpuyard_device.name).touch()
            while not ((at / "Fake 0").exists() and (at / "Fake 2").exists()):
                time.sleep(0.05)
    """
    repo.write({"tests/test_a.py": tests})
    env = fake_gpus(tmp_path_factory, "90,90,90")
    env |= {"CUDA_VISIBLE_DEVICES": "2,0", "AT": str(tmp_path / "gpu")}
    bundle = make_bundle(repo.root, [shell_test("a", meet), shell_test("b", meet)])
    assert Run(bundle, "--timeout", "30", env=env).counts == (6, 0, 0)


def groups(count):
    return [{"requirements": [{".type": "gpus", "slots": 1}]}] * count


def test_resource_groups_get_that_many_gpus(repo, tmp_path_factory):
    seen = "$CUDA_VISIBLE_DEVICES $CTEST_RESOURCE_GROUP_1_GPUS"
    two = f'case "{seen}" in [12],[12]" id:1,slots:1") ;; *) false; esac'
    tests = [
        shell_test("two", two, RESOURCE_GROUPS=groups(2)),
        shell_test("three", "true", RESOURCE_GROUPS=groups(3), FIXTURES_SETUP=["big"]),
        shell_test("after", "true", FIXTURES_REQUIRED=["big"]),
    ]
    env = fake_gpus(tmp_path_factory, "90,90,90") | {"CUDA_VISIBLE_DEVICES": "1,2"}
    assert Run(make_bundle(repo.root, tests), "--jobs=4", env=env, bare=True).cases == {
        "two": "passed",
        "three": "skipped: needs 3 GPUs, and has 2",
        "after": "skipped: its fixture three was skipped",
    }


def test_more_jobs_than_gpus_share_them(repo, tmp_path, tmp_path_factory):
    meet = f"cd '{tmp_path}'; touch $ME; until [ -f a -a -f b ]; do sleep .05; done"
    tests = [shell_test(name, meet, ENVIRONMENT=[f"ME={name}"]) for name in "ab"]
    flags = ["--jobs=2", "--timeout=30"]
    run = Run(make_bundle(repo.root, tests), *flags, env=fake_gpus(tmp_path_factory), bare=True)
    assert run.counts == (2, 0, 0)


def test_a_bundle_for_another_platform_is_refused(repo):
    run = Run(make_bundle(repo.root, HOST_AND_GPU, plan={"platform": "linux-other"}), bare=True)
    assert (run.code, "is for linux-other" in run.stderr) == (7, True)


def built_as(arch):
    return [{"file": "libsolver.so", "images": [[arch, [13, 2]]]}]


@pytest.mark.parametrize(
    ("arch", "refusal"),
    [("sm_90", ""), ("compute_90", "build machine code for sm_90"), ("sm_80", "--archs sm_90")],
)
def test_code_that_cannot_run_stops_the_run_before_any_test(repo, tmp_path_factory, arch, refusal):
    bundle = make_bundle(repo.root, HOST_AND_GPU, device_code=built_as(arch))
    bundle.with_name("junit.xml").write_text("of an earlier, green run")
    run = Run(bundle, "--allow-skip", env=fake_gpus(tmp_path_factory, "90", 13000), bare=True)
    assert (run.code, run.junit.exists()) == ((7, False) if refusal else (0, True))
    assert refusal in run.stderr


def test_a_gpu_that_does_not_fit_is_left_out(repo, tmp_path_factory):
    bundle = make_bundle(repo.root, HOST_AND_GPU, device_code=built_as("sm_90"))
    run = Run(bundle, env=fake_gpus(tmp_path_factory, "80,90"), bare=True)
    assert run.json["devices"] == [{"name": "Fake 1", "arch": "sm_90", "driver": "13.0"}]
    assert "one GPU is left out: libsolver.so cannot run on Fake 0" in run.stderr


@pytest.fixture
def needs_cufft(repo, home):
    """A bundle whose test loads cuFFT, which the store does not yet hold."""
    pinned = home / "prefixes/cuda/lib/libcufft.so.12"
    bundle = make_bundle(
        repo.root,
        [shell_test("loads", "LD_PRELOAD=libcufft.so.12 /bin/true")],
        vendor="cpu",
        home=home,
        plan={"library_path": [str(pinned.parent)]},
        libraries=[{"name": pinned.name, "path": str(pinned), "required": True}],
    )
    return bundle, pinned


def test_a_missing_library_is_named_with_the_ways_out(needs_cufft):
    run = Run(needs_cufft[0], bare=True)
    assert run.code == 7
    assert "lacks libcufft.so.12 (for solver)" in run.stderr
    assert "--libs" in run.stderr


def test_libraries_come_from_given_folders_then_the_store_then_the_host(needs_cufft, tmp_path):
    bundle, pinned = needs_cufft
    given, host = tmp_path / "wheels/z/lib" / pinned.name, tmp_path / "host" / pinned.name
    for path in (given, host, pinned, tmp_path / "wheels/stubs" / pinned.name):
        shared_library(path, "int version;")

    def loaded(*flags, **env):
        run = Run(bundle, *flags, env={"LD_LIBRARY_PATH": str(host.parent), **env}, bare=True)
        assert f"loaded: {run.json['loaded'][pinned.name][0]}" in run.stderr
        return run.json["loaded"][pinned.name]

    assert loaded("--libs", tmp_path / "wheels") == [str(given)]
    assert loaded() == [str(pinned)]
    assert loaded(GPUYARD_HOME=str(tmp_path / "empty")) == [str(host)]


def test_a_library_that_is_not_linked_may_come_in_another_version(repo, tmp_path):
    newer = shared_library(tmp_path / "wheels/lib/libcufft.so.12", "int version;")
    pinned = {"name": "libcufft.so.11", "path": "/absent/libcufft.so.11", "required": False}
    test = shell_test("falls back", "LD_PRELOAD=libcufft.so.12 /bin/true")
    bundle = make_bundle(repo.root, [test], vendor="cpu", libraries=[pinned])
    run = Run(bundle, "--libs", tmp_path / "wheels", bare=True)
    assert "warning: this machine lacks libcufft.so.11" in run.stderr
    assert run.json["loaded"] == {newer.name: [str(newer)]}


def test_stubs_never_reach_a_tests_path(repo, tmp_path):
    (tmp_path / "lib/stubs").mkdir(parents=True)
    test = shell_test("path", "echo $LD_LIBRARY_PATH", FAIL_REGULAR_EXPRESSION=["lib/stubs"])
    env = {"LD_LIBRARY_PATH": str(tmp_path / "lib/stubs")}
    assert Run(make_bundle(repo.root, [test], vendor="cpu"), env=env, bare=True).counts == (1, 0, 0)


def test_a_sanitizer_finding_fails_the_test_that_caused_it(repo, tmp_path, tmp_path_factory):
    program = tmp_path / "my toolkit/bin/compute-sanitizer"
    program.parent.mkdir(parents=True)
    program.write_text(
        '#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift; done\n'
        'case $0 in *" "*) exit 1; esac\n'  # the real one cannot run from such a path either
        "echo ========= COMPUTE-SANITIZER\n"
        'FINDING="========= Invalid __global__ write of size 4 bytes" exec "$@"\n'
    )
    program.chmod(0o755)
    tests = """
        import os
        def test_overruns(gpuyard_device): print(os.environ["FINDING"])
        def test_clean(gpuyard_device): pass
    """
    repo.write({"tests/test_a.py": tests})
    overruns = 'echo "$FINDING"'
    ctests = [shell_test("overruns", overruns), shell_test("host", overruns, LABELS=["host"])]
    flags = ["--sanitize", "--libs", tmp_path / "my toolkit"]
    found = "failure: compute-sanitizer: Invalid __global__ write of size 4 bytes"
    assert Run(make_bundle(repo.root, ctests), *flags, env=fake_gpus(tmp_path_factory)).cases == {
        "overruns": found,
        "host": "passed",
        "test_a.py::test_overruns": found,
        "test_a.py::test_clean": "passed",
    }


def test_the_sanitizer_hides_no_exit_code(repo, tmp_path, tmp_path_factory):
    program = tmp_path / "compute-sanitizer"
    remark = "========= Target application terminated before first instrumented API call"
    program.write_text(f"#!/bin/sh\necho {remark}")
    program.chmod(0o755)
    bundle = make_bundle(repo.root, [shell_test("red", "exit 3"), shell_test("green", "true")])
    run = Run(bundle, "--sanitize", "--libs", tmp_path, env=fake_gpus(tmp_path_factory), bare=True)
    assert run.cases == {"red": "failure: exited with code 3", "green": "passed"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--timeout", "soon"], "not a positive number"),
        (["--timeout", "0"], "not a positive number"),
        (["--timeout", "nan"], "not a positive number"),
        (["--filter", "("], "not a regular expression"),
        (["--jobs", "0"], "not a number of jobs"),
        (["--package", "solvr"], 'did you mean "solver"'),
        (["--libs", "nowhere"], "nowhere is not a folder"),
        (["--junit", "."], "is a folder"),
        (["--sanitize"], "cannot check a cpu build"),
    ],
)
def test_bad_flags_are_refused(repo, flags, message):
    run = Run(make_bundle(repo.root, HOST_AND_GPU, vendor="cpu"), *flags, bare=True)
    assert (run.code, message in run.stderr) == (2, True), run.stderr
