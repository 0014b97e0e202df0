"""Changes that Ninja by itself would miss."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from gpuyard.execution.disk import requiring_room
from gpuyard.toolchain.programs import cmake_program

PREFIX = "build/cpu-release/prefix"
DATA = "cmake_minimum_required(VERSION 3.25)\nproject(data NONE)\n"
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


def test_an_object_of_an_abandoned_edit_is_not_linked(repo, cli, answer):
    main = '#include "n.h"\nint main() { return N; }'
    check = '#include "n.h"\nstatic_assert(N == 1, "");'
    lists = f"{CMAKE}target_sources(answer PRIVATE z.cpp)"
    repo.write({"CMakeLists.txt": lists, "main.cpp": main, "z.cpp": check, "n.h": "#define N 1"})
    assert answer() == 1
    (repo.root / "n.h").rename(repo.root / "n.bak")
    repo.write({"n.h": "#define N 2"})
    cli("build", "cpu", "--jobs", 1, code=5)
    (repo.root / "n.bak").replace(repo.root / "n.h")
    assert answer() == 1


def test_a_header_that_appears_earlier_on_the_path_is_used(repo, answer):
    lists = f"{CMAKE}target_include_directories(answer PRIVATE first second)"
    repo.write({"CMakeLists.txt": lists, "second/sub/n.h": "#define N 1"})
    repo.write({"main.cpp": "#include <sub/n.h>\nint main() { return N; }"})
    assert answer() == 1
    repo.write({"first/sub/n.h": "#define N 2"})
    assert answer() == 2


def test_the_project_and_the_config_decide_over_cmakes_cache(repo, answer):
    lists = CMAKE + 'set(N {} CACHE STRING "")\ntarget_compile_definitions(answer PRIVATE N=${{N}})'
    repo.write({"CMakeLists.txt": lists.format(1), "main.cpp": "int main() { return N; }"})
    assert answer() == 1
    by_hand = [cmake_program(), "-DN=5", repo.root / "build/cpu-release/packages/project"]
    subprocess.run(by_hand, check=True, capture_output=True)
    assert answer() == 1
    repo.write({"CMakeLists.txt": lists.format(2)})
    assert answer() == 2


def test_damaged_state_means_building_again(repo, answer):
    repo.write({"main.cpp": "int main() { return 1; }"})
    answer()
    for name in ("gpuyard-state.json", "build.ninja", "CMakeFiles/rules.ninja", ".ninja_log"):
        path = repo.root / "build/cpu-release/packages/project" / name
        path.write_bytes(path.read_bytes()[:100])
    repo.write({"main.cpp": "int main() { return 2; }"})
    assert answer() == 2


def test_two_packages_that_install_one_name_always_give_the_same_prefix(repo, cli):
    for name in "ab":
        lists = DATA + "install(FILES x.h DESTINATION include)"
        repo.write({f"packages/{name}/CMakeLists.txt": lists, f"packages/{name}/x.h": name})
    repo.write({"gpuyard.toml": "[package.a]\n[package.b]"})
    cli("build", "cpu", "--package", "b")
    for text in ("a", "edited"):
        repo.write({"packages/a/x.h": text})
        assert "a and b both install include/x.h" in cli("build", "cpu").stderr
        assert (repo.root / PREFIX / "include/x.h").read_text() == "b"
    repo.write({"gpuyard.toml": "[package.a]"})
    cli("build", "cpu")
    assert (repo.root / PREFIX / "include/x.h").read_text() == "edited"


def test_what_a_killed_build_left_running_ends_before_the_next_starts(repo, cli):
    stubborn = """
        trap '' TERM; : > table; touch started
        for i in 1 2 3 4; do sleep 0.5; echo $i >> table; done
    """
    lists = f"""{DATA}
        add_custom_command(OUTPUT table COMMAND sh ${{CMAKE_SOURCE_DIR}}/make.sh)
        add_custom_target(make ALL DEPENDS table)
        install(FILES ${{CMAKE_BINARY_DIR}}/table DESTINATION share)
    """
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "make.sh": stubborn})
    with subprocess.Popen([sys.executable, "-m", "gpuyard", "build", "cpu"], cwd=repo.root) as run:
        while run.poll() is None and not any(repo.root.glob("build/*/packages/*/started")):
            time.sleep(0.02)
        run.kill()
    cli("build", "cpu")
    assert (repo.root / PREFIX / "share/table").read_text().split() == ["1", "2", "3", "4"]


def test_a_run_of_cmake_on_a_full_disk_is_not_trusted(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    with pytest.raises(OSError, match="No space") as raised, requiring_room(tmp_path):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=4096))
    assert raised.value.filename == str(tmp_path)
