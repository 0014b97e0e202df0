"""Changes that Ninja by itself would miss."""

import os
import subprocess

import pytest

CMAKE = """
    cmake_minimum_required(VERSION 3.25)
    project(answer CXX)
    add_executable(answer main.cpp)
    install(TARGETS answer)
"""


@pytest.fixture
def answer(repo, cli):
    """Builds the program, and gives its exit code."""
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": CMAKE})

    def run(**env):
        [artifact] = cli("build", "cpu", "--json", env=env).json["artifacts"]
        return subprocess.run([artifact["path"]]).returncode

    return run


def test_a_source_replaced_by_an_older_file_is_compiled(repo, answer):
    repo.write({"main.cpp": "int main() { return 1; }", "kept.cpp": "int main() { return 2; }"})
    os.utime(repo.root / "kept.cpp", (1e9, 1e9))
    assert answer() == 1
    (repo.root / "kept.cpp").replace(repo.root / "main.cpp")
    assert answer() == 2


def test_another_search_path_gives_other_headers(repo, answer):
    repo.write({"a/n.h": "#define N 1", "b/n.h": "#define N 2"})
    repo.write({"main.cpp": "#include <n.h>\nint main() { return N; }"})
    assert [answer(CPATH=repo.root / folder) for folder in "ab"] == [1, 2]


def test_a_lost_run_bit_comes_back(repo, answer):
    repo.write({"main.cpp": "int main() { return 1; }"})
    answer()
    (repo.root / "build/cpu-release/prefix/bin/answer").chmod(0o644)
    assert answer() == 1
