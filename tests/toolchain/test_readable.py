"""What a pinned build may read, and the [external] tables that add to it."""

import json
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from gpuyard.errors import AuditError, ConfigError, ToolchainError
from gpuyard.model.externals import find_externals
from gpuyard.model.workspace import load_workspace
from gpuyard.toolchain.readable import Readable

PINNED = '[backend.cpu]\nhost_compiler = "gcc/14"\n'
HEAD = "cmake_minimum_required(VERSION 3.25)\nproject(app C)\n"
APP = HEAD + "add_executable(app main.c)\ninstall(TARGETS app)\n"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def tables_in(hint):
    return hint[hint.index("\n[external.") :]


def proposed(hint):
    return {Path(it["path"]) for it in tomllib.loads(tables_in(hint))["external"].values()}


def paste(repo, hint):
    with (repo.root / "gpuyard.toml").open("a") as config:
        config.write(tables_in(hint))


def library(folder, value):
    write(folder / "include/site.h", "int site(void);\n")
    source = f"int site(void) {{ return {value}; }}"
    (folder / "lib").mkdir(exist_ok=True)
    argv = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "lib/libsite.so"]
    subprocess.run(argv, input=source, text=True, check=True)


def exit_code(result):
    return subprocess.run([Path(result.json["prefix"], "bin/app")]).returncode


@pytest.mark.sdk
def test_each_way_in_fails_every_build_until_the_printed_tables_are_pasted(repo, cli, tmp_path):
    names = ("header", "linked", 'con"fig', "library", "ninja", "make", "copied")
    header, linked, config, lib, ninja, make, copied = places = [tmp_path / it for it in names]
    for place in (header, linked, ninja, make, copied):
        write(place / "include" / f"{place.name}.h")
    write(config / "lib/cmake/extra/extra-config.cmake")
    library(lib, 7)
    (repo.root / "near").symlink_to(linked / "include")
    cmake = f"""
        target_include_directories(app PRIVATE {header}/include near)
        find_package(extra REQUIRED PATHS [[{config}]])
        target_link_libraries(app {lib}/lib/libsite.so)
        install(FILES {copied}/include/copied.h DESTINATION include)
        add_custom_target(programs ALL DEPENDS /bin/sh {sys.executable})
        include(ExternalProject)
    """
    for place, generator in [(ninja, "Ninja"), (make, "Unix Makefiles")]:
        cmake += f"""
            ExternalProject_Add({place.name} SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/sub INSTALL_COMMAND ""
              CMAKE_GENERATOR "{generator}" CMAKE_ARGS -DHEADER={place}/include/{place.name}.h)
        """
    repo.write(
        {
            "gpuyard.toml": PINNED,
            "CMakeLists.txt": APP + cmake,
            "main.c": "#include <header.h>\n#include <linked.h>\nint site(void);\n"
            "int main() { return site(); }",
            "sub/CMakeLists.txt": HEAD
            + "add_library(sub sub.c)\ntarget_compile_options(sub PRIVATE -include ${HEADER})",
            "sub/sub.c": "int sub;",
        }
    )
    for flags in ([], ["--target", "app"], []):
        error = cli("build", "cpu", *flags, code=6).stderr
        assert proposed(error) == set(places)
    assert f"{linked}/include/linked.h, a file of this machine" in error
    paste(repo, error)
    assert Path(cli("build", "cpu", "--json").json["prefix"], "include/copied.h").exists()


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("backend", "language", "properties"),
    [
        ("cpu", "C", "LINK_DEPENDS_NO_SHARED ON"),
        ("cuda-13.2", "CUDA", "CUDA_SEPARABLE_COMPILATION ON"),
        ("rocm-7.2", "HIP", ""),
    ],
)
def test_a_link_that_cmake_does_not_record_fails_too(
    repo, cli, tmp_path, backend, language, properties
):
    library(site := tmp_path / "site", 7)
    archs = {"CUDA": 'archs = ["80"]', "HIP": 'archs = ["gfx90a"]'}.get(language, "")
    cmake = f"""
        enable_language({language})
        set_target_properties(app PROPERTIES LINKER_LANGUAGE {language} {properties})
        target_link_libraries(app -L{site}/lib -lsite)
    """
    config = f'[backend."{backend}"]\nglibc = "2.28"\n{archs}'
    source = "int site(void);\nint main() { return site(); }"
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": APP + cmake, "main.c": source})
    assert proposed(cli("build", backend, code=6).stderr) == {site}


@pytest.mark.sdk
def test_a_folder_that_fetchcontent_copies_is_read(repo, cli, tmp_path):
    header = write(tmp_path / "dep/dep.h")
    cmake = f"""
        include(FetchContent)
        FetchContent_Declare(own URL ${{CMAKE_SOURCE_DIR}}/own)
        FetchContent_Declare(dep URL {header.parent})
        FetchContent_MakeAvailable(own dep)
    """
    repo.write({"gpuyard.toml": PINNED, "CMakeLists.txt": HEAD + cmake, "own/own.h": ""})
    for _ in range(2):
        error = cli("build", "cpu", code=6).stderr
        assert proposed(error) == {header.parent}
    paste(repo, error)
    cli("build", "cpu")


@pytest.mark.parametrize(
    ("name", "start", "is_program"),
    [
        ("libexec/tool", "\x7fELF", True),
        ("bin/script.sh", "#!/bin/sh", True),
        ("libexec/libsite.so", "\x7fELF", False),
        ("bin/libsite.so.1.2", "\x7fELF", False),
        ("libexec/libsite.a", "!<arch>", False),
        ("libexec/include/site.h", "#pragma once", False),
    ],
)
def test_not_all_that_is_executable_is_a_program(tmp_path, name, start, is_program):
    (file := write(tmp_path / name, start)).chmod(0o755)
    with nullcontext() if is_program else pytest.raises(AuditError):
        Readable((), (), ()).require("p", [file])


@pytest.mark.sdk
def test_a_recipe_that_reads_the_machine_leaves_no_package(repo, cli, tmp_path):
    header = write(tmp_path / "site/include/site.h")
    recipe = f"""
        from conan import ConanFile

        class Recipe(ConanFile):
            name, version = "reader", "1.0"

            def build(self):
                self.run("$CC -MD -c -xc {header} -o site.o")
    """
    config = PINNED + 'needs = ["reader"]\n'
    repo.write({"gpuyard.toml": config, "third_party/reader/conanfile.py": recipe})
    for _ in range(2):
        error = cli("build", "cpu", code=6).stderr
        assert f"reader/1.0 was built with {header}" in error
    paste(repo, error)
    assert "reader 1.0: built" in cli("build", "cpu").stdout


@pytest.mark.sdk
def test_an_external_in_libs_is_found_followed_and_in_the_sbom(repo, cli, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second one"
    library(first, 1)
    library(second, 2)
    tables = '[external.site]\nenv = "SITE_HOME"\n[package.app]\npath = "."\nlibs = ["Site"]\n'
    repo.write(
        {
            "gpuyard.toml": PINNED + tables,
            "CMakeLists.txt": APP
            + "target_link_libraries(app site)\nfind_path(HEADER site.h REQUIRED)",
            "main.c": "#include <site.h>\nint main() { return site(); }",
        }
    )
    assert "$SITE_HOME is not set" in cli("build", "cpu", code=4).stderr
    for value, home in enumerate([first, second], 1):
        assert exit_code(cli("build", "cpu", "--json", env={"SITE_HOME": home})) == value

    def listed():
        cli("sbom", "cpu", "--output", tmp_path / "sbom.json")
        components = json.loads((tmp_path / "sbom.json").read_text())["components"]
        [site] = [each for each in components if each["name"] == "site"]
        return {each["name"]: each["value"] for each in site["properties"]}

    before = listed()
    assert before["gpuyard:origin"] == "external" and before["gpuyard:location"] == "$SITE_HOME"
    write(second / "include/site.h", "#define site() 3\n")
    assert exit_code(cli("build", "cpu", "--json", env={"SITE_HOME": second})) == 3
    assert listed()["gpuyard:listing-digest"] != before["gpuyard:listing-digest"]


@pytest.mark.sdk
@pytest.mark.skipif(not Path("/usr/include/zlib.h").exists(), reason="the machine has no zlib.h")
def test_usr_as_an_external_adds_its_libraries_but_not_its_c_library(repo, cli):
    tables = '[external.system]\npath = "/usr"\n[package.app]\npath = "."\nlibs = ["system"]\n'
    source = """
        #include <math.h>
        #include <zlib.h>
        int main(int count) { return *zlibVersion() == '1' && cos(count) ? __GLIBC_MINOR__ : 0; }
    """
    cmake = "find_package(ZLIB REQUIRED)\ntarget_link_libraries(app ZLIB::ZLIB m)"
    repo.write({"gpuyard.toml": PINNED + tables, "CMakeLists.txt": APP + cmake, "main.c": source})
    assert exit_code(cli("build", "cpu", "--json")) == 28


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("opt/mpi/include/deep/mpi.h", "opt/mpi"),
        ("usr/lib/x86_64-linux-gnu/openmpi/include/mpi.h", "usr/lib/x86_64-linux-gnu/openmpi"),
        ("opt/x/lib64/cmake/x/x-config.cmake", "opt/x"),
        ("loose/x.h", "loose"),
        ("work/include/x.h", "work/include"),
        ("work/checkout-old/x.h", "work/checkout-old"),
    ],
)
def test_the_proposed_folder_is_the_files_prefix(tmp_path, file, folder):
    (checkout := tmp_path / "work/checkout").mkdir(parents=True)
    write(tmp_path / file)
    with pytest.raises(AuditError) as caught:
        Readable((str(checkout),), (), ("local-mpi",)).require("p", [f"{checkout}/../../{file}"])
    assert proposed(caught.value.hint) == {tmp_path / folder}
    assert "[external.local-mpi]" not in caught.value.hint


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("[external.mpi]", "one of `path` and `env`"),
        ('[external.mpi]\npath = "a"\nenv = "B"', "one of `path` and `env`"),
        ('[external.mpi]\nenv = "$MPI_HOME"', "no folder or variable"),
        ('[external."a/b"]\npath = "a"', "cannot name"),
        ('[external.cufft]\npath = "a"', "name of a toolkit"),
        ('[external.mpi]\npath = "a"\n[package.p]\nlibs = ["mpi/5"]', "has no version"),
    ],
)
def test_a_wrong_table_is_refused(repo, tables, message):
    with pytest.raises(ConfigError, match=message):
        load_workspace(repo.write({"gpuyard.toml": tables}))


def test_an_external_serves_the_backends_that_name_it_or_else_all(repo):
    tables = """
        external = { mine.path = ".", all.path = ".", gone.path = "gone", lost.path = "lost" }
        package.p.backend.cuda.libs = ["mine", "lost"]
    """
    config = load_workspace(repo.write({"gpuyard.toml": tables})).config

    def found(*libs):
        return {it.name: it.is_searched for it in find_externals(config, repo.root, libs, ())}

    assert found() == {"all": False}
    assert found("mine") == {"all": False, "mine": True}
    with pytest.raises(ToolchainError, match="lost is not a folder"):
        found("lost")
