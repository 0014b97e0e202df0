"""Changes that Ninja by itself would miss."""

import errno
import json
import os
import py_compile
import re
import shutil
import subprocess
import sys
import tempfile
import time

import pytest
from inotify_simple import INotify

from gpuyard.builder.cells import build_cells
from gpuyard.builder.request import BuildRequest
from gpuyard.errors import BuildError
from gpuyard.execution.disk import naming_a_full_disk, requiring_room
from gpuyard.model.workspace import gpuyard_home, load_workspace
from gpuyard.store.store import Store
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
    repo.write({"gpuyard.toml": '[build]\npass_env = ["CPATH"]'})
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


READS_N = (
    DATA
    + """
    {}
    file(WRITE ${{CMAKE_BINARY_DIR}}/n "${{N}}")
    install(FILES ${{CMAKE_BINARY_DIR}}/n DESTINATION share)
"""
)


def installed_n(repo, cli, *flags):
    prefix = cli("build", "cpu", "--no-cache", "--json", *flags).json["prefix"]
    return (repo.root / prefix / "share/n").read_text().strip()


@pytest.mark.parametrize("folder", [".config", "build", "dist", "configured"])
def test_a_file_is_seen_in_a_folder_that_listings_pass_over(repo, cli, folder):
    lists = READS_N.format(f"file(STRINGS {folder}/n.txt N)")
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "configured/CMakeCache.txt": ""})
    for n in "12":
        repo.write({f"{folder}/n.txt": n})
        assert installed_n(repo, cli) == n
    installed_n(repo, cli, "--build-type", "Debug")
    assert "0 built" in cli("build", "cpu", "--no-cache").stdout


def test_a_link_that_leads_elsewhere_is_read_again(repo, cli):
    lists = READS_N.format("file(STRINGS n.txt N)")
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "1": "1", "2": "2"})
    for n in "12":
        (repo.root / "n.txt").unlink(missing_ok=True)
        (repo.root / "n.txt").symlink_to(n)
        assert installed_n(repo, cli) == n


def test_a_module_is_seen_behind_its_bytecode(repo, cli):
    command = f'"{sys.executable}" ${{CMAKE_SOURCE_DIR}}/n.py'
    run = f"execute_process(COMMAND {command} OUTPUT_VARIABLE N)"
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": READS_N.format(run)})
    repo.write({"n.py": "import table; print(table.N)", "table.py": "N = 1"})
    py_compile.compile(repo.root / "table.py")
    assert installed_n(repo, cli) == "1"
    repo.write({"table.py": "N = 22"})
    assert installed_n(repo, cli) == "22"


def test_a_header_that_another_cell_wrote_among_the_sources_is_not_used(repo, cli, answer):
    header = 'file(WRITE n.h "#define N sizeof(\\"${CMAKE_BUILD_TYPE}\\")")'
    repo.write({"CMakeLists.txt": CMAKE + header, "n.h": ""})
    repo.write({"main.cpp": '#include "n.h"\nint main() { return N; }'})
    assert answer() == len("Release") + 1
    assert "0 built" in cli("build", "cpu").stdout
    cli("build", "cpu", "--build-type", "Debug")
    assert answer() == len("Release") + 1


def test_an_object_is_not_kept_if_a_macro_names_what_it_embeds(repo, answer):
    main = r"""
        #define EMBED(name) asm(".data\n" #name ": .incbin \"" #name ".bin\"\n.text");
        EMBED(table)
        extern "C" char table[];
        int main() { return table[0] - '0'; }
    """
    lists = CMAKE + 'target_compile_options(answer PRIVATE "-Wa,-I${CMAKE_SOURCE_DIR}")'
    repo.write({"CMakeLists.txt": lists, "main.cpp": main})
    for n in (1, 2):
        repo.write({"table.bin": str(n)})
        assert answer() == n


def test_damaged_state_means_building_again(repo, answer):
    repo.write({"main.cpp": "int main() { return 1; }"})
    answer()
    for name in ("build.ninja", "CMakeFiles/rules.ninja", ".ninja_log"):
        path = repo.root / "build/cpu-release/packages/project" / name
        path.write_bytes(path.read_bytes()[:100])
    repo.write({"main.cpp": "int main() { return 2; }"})
    assert answer() == 2
    repo.write({"main.cpp": "int main() { return 3; }"})
    (repo.root / "build/cpu-release/state/package-project.json").write_text("{")
    assert answer() == 3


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


def test_explain_says_why_and_only_a_doubt_configures(repo, cli):
    def build(files):
        repo.write(files)
        done = cli("build", "cpu", "--explain", "--json", "--no-cache")
        reason = done.json["cells"][0]["packages"][0]["reason"]
        assert (reason or "") in done.stderr
        log = repo.root / "build/cpu-release/logs/project.log"
        ran = log.read_text() if reason else ""
        compiled = re.findall(r"Building CXX object \S+/(\w+)", ran)
        return reason, "Configuring done" in ran, sorted(compiled)

    lists = (
        CMAKE
        + """
    configure_file(config.h.in config.h)
    file(GLOB more more/*.cpp)
    target_sources(answer PRIVATE ${more})
    target_include_directories(answer PRIVATE ${CMAKE_BINARY_DIR})
    """
    )
    files = {"gpuyard.toml": "", "CMakeLists.txt": lists, "config.h.in": "", "README": ""}
    files |= {"main.cpp": "int main() {}", "more/a.cpp": '#include "config.h"'}
    assert build(files) == ("it has not been built here", True, ["a", "main"])
    assert build({"README": "new", ".main.cpp.swp": ""}) == (None, False, [])
    assert build({"main.cpp": "int main() { }"}) == ("main.cpp changed", False, ["main"])
    added = {"more/b.cpp": '#include "b.h"', "more/b.h": ""}
    assert build(added) == ("more/b.cpp, more/b.h came or went", True, ["b"])
    repo.write({"CMakeLists.txt": "typo("})
    cli("build", "cpu", "--no-cache", code=5)
    assert build({"CMakeLists.txt": lists})[1:] == (True, [])
    assert build({"config.h.in": "int x;"})[1:] == (True, ["a"])
    assert not [
        state
        for state in repo.root.glob("build/*/state/*")
        if json.dumps(str(repo.root))[1:-1] in state.read_text()
    ]


@pytest.mark.parametrize(
    ("reading", "name"),
    [
        ("file(STRINGS n.h line)", "app/n.h"),
        ("execute_process(COMMAND sh ${CMAKE_SOURCE_DIR}/n.sh OUTPUT_VARIABLE line)", "app/n.h"),
        ("file(READ ${CMAKE_SOURCE_DIR}/../shared/n.h line)", "shared/n.h"),
    ],
)
def test_what_configuring_read_is_read_again(repo, answer, reading, name):
    lists = f"""{CMAKE}
    {reading}
    string(REGEX MATCH "[0-9]" read "${{line}}")
    target_compile_definitions(answer PRIVATE READ=${{read}})
    """
    repo.write({"gpuyard.toml": '[package.app]\npath = "app"', "app/CMakeLists.txt": lists})
    repo.write({"app/n.h": "", "app/n.sh": 'cat "$(dirname "$0")/n.h"'})
    repo.write({"app/main.cpp": '#include "n.h"\nint main() { return READ; }'})
    for number in (1, 2):
        repo.write({name: f"#define N {number}"})
        assert answer() == number


def test_a_file_that_a_command_reads_unannounced_is_an_input(repo, answer):
    lists = f"""{CMAKE}
    add_custom_command(OUTPUT n.h COMMAND cp ${{CMAKE_SOURCE_DIR}}/n.txt n.h)
    target_sources(answer PRIVATE n.h blob.cpp)
    target_include_directories(answer PRIVATE ${{CMAKE_BINARY_DIR}})
    """
    main = '#include "n.h"\nextern char blob;\nint main() { return N + blob - 48; }'
    blob = f'asm(".data\\n.global blob\\nblob: .incbin \\"{repo.root}/blob\\"");'
    repo.write({"CMakeLists.txt": lists, "main.cpp": main, "blob.cpp": blob})
    repo.write({"n.txt": "#define N 10", "blob": "1"})
    assert answer() == 11
    repo.write({"n.txt": "#define N 20"})
    assert answer() == 21
    repo.write({"blob": "2"})
    assert answer() == 22


def test_a_feature_check_sees_what_a_needed_package_now_installs(repo, cli):
    core = DATA + "install(FILES core.h DESTINATION include)"
    app = """
        cmake_minimum_required(VERSION 3.25)
        project(app C)
        include(CheckSymbolExists)
        check_symbol_exists(FAST ${CMAKE_INSTALL_PREFIX}/include/core.h HAS)
        install(FILES CMakeLists.txt DESTINATION share RENAME has${HAS})
    """
    repo.write({"packages/core/CMakeLists.txt": core, "packages/app/CMakeLists.txt": app})
    repo.write({"gpuyard.toml": '[package.core]\n[package.app]\nneeds = ["core"]'})
    for header, name in (("", "has"), ("#define FAST 1", "has1")):
        repo.write({"packages/core/core.h": header})
        cli("build", "cpu")
        assert [path.name for path in (repo.root / PREFIX / "share").iterdir()] == [name]


def test_a_version_from_git_follows_edits_and_tags(repo, cli):
    lists = f"""{DATA}
        execute_process(COMMAND git describe --tags --dirty WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}
          OUTPUT_VARIABLE version OUTPUT_STRIP_TRAILING_WHITESPACE)
        install(FILES note DESTINATION share RENAME ${{version}})
    """
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "note": "", ".gitignore": "build"})

    def version(*commands):
        for command in commands:
            git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
            subprocess.run([*git, *command.split()], cwd=repo.root, check=True)
        cli("build", "cpu")
        return [path.name for path in (repo.root / PREFIX / "share").iterdir()]

    assert version("init -q", "add .", "commit -qm one", "tag v1") == ["v1"]
    repo.write({"note": "edited"})
    assert version() == ["v1-dirty"]
    assert version("commit -qam two", "tag v2") == ["v2"]


def test_a_target_outside_the_default_build_is_never_run_stale(repo, cli):
    lists = f"""{CMAKE}
    add_executable(unit EXCLUDE_FROM_ALL unit.cpp)
    enable_testing()
    add_test(NAME unit COMMAND unit)
    """
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "main.cpp": "int main() {}"})
    repo.write({"unit.cpp": "int main() {}"})
    cli("build", "cpu", "--target", "unit")
    cli("build", "cpu")
    assert (unit := repo.root / "build/cpu-release/packages/project/unit").exists()
    repo.write({"unit.cpp": "int main() { return 3; }"})
    cli("run", "cpu", "--", "unit", code=3)
    repo.write({"unit.cpp": "int main() {}"})
    cli("build", "cpu")
    assert not unit.exists()
    cli("test", "cpu")


@pytest.mark.slow
def test_without_the_kernels_watches_every_edit_starts_clean(repo, monkeypatch):
    def no_watches(*arguments):
        raise OSError(errno.ENOSPC, "the limit of watches")

    monkeypatch.setattr(INotify, "add_watch", no_watches)
    lists = DATA + "file(READ n n)\ninstall(FILES n DESTINATION share RENAME ${n})"
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists})
    workspace = load_workspace(repo.root)
    for name in ("one", "two"):
        repo.write({"n": name})
        build_cells(BuildRequest(workspace, Store(gpuyard_home()), [workspace.cell("cpu")]))
        assert [path.name for path in (repo.root / PREFIX / "share").iterdir()] == [name]


def test_a_full_temporary_disk_is_named(tmp_path):
    with pytest.raises(BuildError) as raised, naming_a_full_disk(tmp_path):
        raise BuildError("cc1: error writing to x.s: No space left on device", "see the log")
    assert tempfile.gettempdir() in raised.value.hint and "TMPDIR" in raised.value.hint
