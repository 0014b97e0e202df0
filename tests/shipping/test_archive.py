import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from gpuyard.elf.reader import read_linkage
from gpuyard.events import Reporter
from gpuyard.shipping.licenses import copy_package_licenses
from gpuyard.toolchain.programs import cmake_program, ninja_program

pytestmark = pytest.mark.sdk

CONFIG = """
    [backend.cpu]
    glibc = "2.28"
    [package.core]
    path = "core"
    [package.app]
    path = "app"
    needs = ["core"]
"""
APP = """
cmake_minimum_required(VERSION 3.25)
project(app CXX)
find_package(core REQUIRED)
add_executable(app main.cpp)
target_link_libraries(app core)
add_custom_command(TARGET app POST_BUILD COMMAND app)
install(TARGETS app DESTINATION libexec/app)
"""
MAIN = '#include <cstdio>\n#include "core.h"\nint main() { std::printf("%d", answer()); }'


@pytest.fixture
def project(core):
    core.write({"gpuyard.toml": CONFIG, "app/CMakeLists.txt": APP, "app/main.cpp": MAIN})
    return core


def unpack(archive, folder):
    folder.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", folder], check=True)
    (top,) = folder.iterdir()
    return top


def names(archive):
    with tarfile.open(archive) as opened:
        return {member.name.partition("/")[2] for member in opened if not member.isdir()}


def test_an_archive_runs_and_links_with_the_checkout_gone(project, cli, tmp_path):
    top = unpack(cli("dist", "cpu", "--json").json["path"], tmp_path / "elsewhere")
    consumer = shutil.copytree(project.root / "app", tmp_path / "consumer")
    shutil.rmtree(project.root)

    assert subprocess.check_output([top / "libexec/app/app"]) == b"42"
    assert all(it.startswith("$ORIGIN") for it in read_linkage(top / "libexec/app/app").runpath)
    assert (top / "lib/pkgconfig/core.pc").read_text() == "prefix=${pcfiledir}/../..\n"
    assert (top / "share/licenses/core/LICENSE").read_text() == "Do as you like."
    sbom = json.loads((top / "share/sbom.cdx.json").read_text())
    files = {f["name"]: f for each in sbom["components"] for f in each.get("components", ())}
    digest = hashlib.sha256((top / "libexec/app/app").read_bytes()).hexdigest()
    assert files["libexec/app/app"]["hashes"][0]["content"] == digest
    settings = [f"-DCMAKE_PREFIX_PATH={top}", f"-DCMAKE_MAKE_PROGRAM={ninja_program()}", "-GNinja"]
    subprocess.run([cmake_program(), "-S", consumer, "-B", consumer / "b", *settings], check=True)
    subprocess.run([cmake_program(), "--build", consumer / "b"], check=True)
    assert subprocess.check_output([consumer / "b/app"]) == b"42"


def test_another_checkout_and_store_give_the_same_bytes(core, cli, tmp_path, home):
    core.write(
        {
            "gpuyard.toml": CONFIG.replace("cpu]", '"cuda-13.2"]\narchs = ["90"]'),
            "app/CMakeLists.txt": APP.replace("CXX", "CXX CUDA").replace("main.cpp", "main.cu")
            + "set_property(TARGET app PROPERTY CUDA_RUNTIME_LIBRARY Shared)",
            "app/main.cu": "namespace { __global__ void k(int* x) { *x = 1; } }\n"
            "int main(int n, char**) { if (n > 1) k<<<1, 1>>>(nullptr); }",
        }
    )
    other = shutil.copytree(core.root, tmp_path / "a/much/longer/path")
    first = cli("dist", "cuda-13.2", "--with-libs", "--output", tmp_path / "1.tar.gz", "--json")
    store = tmp_path / "store"
    (store / "archives").mkdir(parents=True)
    for archive in (home / "archives").iterdir():
        (store / "archives" / archive.name).symlink_to(archive)
    second = cli(
        "dist", "cuda-13.2", "--with-libs", "--json", cwd=other, env={"GPUYARD_HOME": store}
    )
    shutil.rmtree(store)

    one, two = (unpack(it.json["path"], tmp_path / str(n)) for n, it in enumerate([first, second]))
    assert subprocess.run(["diff", "-r", one, two]).returncode == 0
    assert subprocess.run(["cmp", first.json["path"], second.json["path"]]).returncode == 0
    loaded = subprocess.check_output(["ldd", two / "libexec/app/app"], text=True)
    assert f"libcudart.so.13 => {two}" in loaded
    assert list(two.glob("share/licenses/cuda-cudart/*"))


def test_one_package_comes_with_only_what_it_needs(project, cli):
    whole = names(cli("dist", "cpu", "--json").json["path"])
    assert names(cli("dist", "cpu", "--package", "app", "--json").json["path"]) == whole
    part = names(cli("dist", "cpu", "--package", "core", "--json").json["path"])
    assert whole - part == {"libexec/app/app", "share/licenses/app/LICENSE"}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        pytest.param(
            'file(WRITE ${PROJECT_BINARY_DIR}/a.cmake "set(DATA ${PROJECT_SOURCE_DIR}/data)")\n'
            "install(FILES ${PROJECT_BINARY_DIR}/a.cmake DESTINATION share)",
            "share/a.cmake:1: set(DATA ",
            id="config",
        ),
        pytest.param(
            "file(CREATE_LINK ${PROJECT_SOURCE_DIR}/main.cpp ${PROJECT_BINARY_DIR}/a SYMBOLIC)\n"
            "install(FILES ${PROJECT_BINARY_DIR}/a DESTINATION share)",
            "share/a is a symlink to ",
            id="symlink",
        ),
        pytest.param(
            "add_library(private SHARED ../core/core.cpp)\n"
            "target_link_libraries(app -Wl,--no-as-needed private)",
            "needs libprivate.so, which is not installed",
            id="library",
        ),
    ],
)
def test_a_tie_to_this_machine_is_refused(project, cli, rule, message):
    project.write({"app/CMakeLists.txt": APP + rule, "dist/cpu-release.tar.gz": "the last one"})
    assert message in cli("dist", "cpu", code=6).stderr
    assert os.listdir(project.root / "dist") == ["cpu-release.tar.gz"]  # noqa: PTH208
    assert (project.root / "dist/cpu-release.tar.gz").read_text() == "the last one"


def test_a_licence_file_that_is_no_source_is_named_and_not_packed(repo, tmp_path):
    repo.write({"LICENSE": "", "license.key": "", ".gitignore": "*.key", "../private": ""})
    (repo.root / "NOTICE").symlink_to(tmp_path / "private")
    reporter, warnings = Reporter(), []
    reporter.warn = warnings.append
    package = SimpleNamespace(name="app", source=repo.root)
    copy_package_licenses([package], repo.root, tmp_path / "out", reporter)
    assert [path.name for path in (tmp_path / "out/app").iterdir()] == ["LICENSE"]
    assert warnings == [
        f"{repo.root}/NOTICE is left out: it leads out of the checkout",
        f"{repo.root}/license.key is left out: Git ignores it",
    ]
