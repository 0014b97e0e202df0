import json
import shlex
import signal
import subprocess
import sys

import pytest

PROJECT = {
    "gpuyard.toml": '[backend.cpu]\n[package.core]\npath = "."',
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(core NONE)
        install(PROGRAMS show DESTINATION bin)
        file(COPY_FILE /bin/false ${CMAKE_BINARY_DIR}/uninstalled)
        install(FILES core-config.cmake DESTINATION lib/cmake/core)
    """,
    "show": '#!/bin/sh\nprintf "[%s]" "$@"; exit 3',
    "core-config.cmake": "",
    "user/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(user NONE)
        find_package(core REQUIRED)
    """,
}
GPUYARD = shlex.join([sys.executable, "-m", "gpuyard"])


def test_the_output_and_the_exit_code_are_the_commands(repo, cli):
    def run(*command, code):
        return cli("run", "cpu", "--no-cache", "--", *command, code=code)

    repo.write(PROJECT)
    assert run("show", "a b", "", "--help", "--", "$X", code=3).stdout == "[a b][][--help][--][$X]"
    repo.write({"show": "#!/bin/sh\necho edited"})
    assert run("show", code=0).stdout == "edited\n"
    assert run("uninstalled", code=1).stdout == ""
    run("sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)
    run("cmake", "-S", "user", "-B", "user/build", code=0)
    assert 'no program "shw"' in run("shw", code=127).stderr
    assert "Permission denied" in run("./gpuyard.toml", code=126).stderr
    repo.write({"CMakeLists.txt": "broken("})
    assert run("show", code=5).stdout == ""


@pytest.mark.quick
@pytest.mark.parametrize("words", [[], ["--"], ["make"], ["make", "-j8"]])
def test_the_command_goes_after_two_dashes(repo, cli, words):
    repo.write(PROJECT)
    said = cli("run", "cpu", *words, code=2).stderr
    assert ("goes after --" if words[:1] == ["make"] else "run cpu -- make") in said


def shell(repo, script):
    done = subprocess.run(["sh", "-ec", script], cwd=repo.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def variables(repo, script):
    show = shlex.join([sys.executable, "-c", "import os, json; print(json.dumps({**os.environ}))"])
    return json.loads(shell(repo, f"{script}; {show}"))


def entering(backend):
    return f'exports=$({GPUYARD} env {backend}); eval "$exports"'


@pytest.mark.sdk
def test_a_second_env_replaces_the_first(repo):
    repo.write({"gpuyard.toml": ""})
    before, between = "export CUDAARCHS=52 HIP_PATH=/mine", "PATH=/added:$PATH"
    for first, second in [("rocm-5.7", "cuda-13.2"), ("cuda-13.2", "cpu")]:
        direct = variables(repo, f"{before}; {between}; {entering(second)}")
        after = variables(repo, f"{before}; {entering(first)}; {between}; {entering(second)}")
        for env in (direct, after):
            del env["GPUYARD_ENV_UNDO"]
        assert after == direct


def test_a_build_does_not_see_the_env_of_another_cell(repo, cli):
    leak = 'file(WRITE ${CMAKE_SOURCE_DIR}/seen "$ENV{CMAKE_PREFIX_PATH} $ENV{PATH}")'
    repo.write(PROJECT | {"CMakeLists.txt": f"{PROJECT['CMakeLists.txt']}\n{leak}"})
    exported = cli("env", "cpu", "--build-type=Debug", "--json").json["env"]
    assert "cpu-debug" in exported["CMAKE_PREFIX_PATH"]
    cli("build", "cpu", "--no-cache", env=exported)
    assert "cpu-debug" not in (repo.root / "seen").read_text()


@pytest.mark.sdk
def test_a_makefile_gets_the_cells_architectures_and_runtime(repo, cli, home):
    source = "__global__ void k() {}\nint main() { int v; return cudaRuntimeGetVersion(&v); }"
    makefile = "app: k.cu\n\tnvcc -c k.cu\n\t$(CXX) k.o -o app -lcudart\n"
    repo.write({"gpuyard.toml": "", "k.cu": source})
    (repo.root / "Makefile").write_text(makefile)
    loaded = shell(repo, f"{entering('cuda-13.2 --archs 90')}; make; ./app; ldd app")
    assert f"libcudart.so.13 => {home}" in loaded
    assert cli("audit", "app", "--json").json["archs"] == ["sm_90"]
