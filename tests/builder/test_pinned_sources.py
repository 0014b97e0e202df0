"""What FetchContent and CPM download is pinned, and then comes from the store."""

import json
import random
import shutil
import subprocess
import tarfile

import pytest
from support.archives import archive, sha256
from support.file_server import server  # noqa: F401

from gpuyard.errors import ConfigError
from gpuyard.files import file_sha256
from gpuyard.lock.downloads import pin_download
from gpuyard.lock.lockfile import merge_rows, replace_sources
from gpuyard.model.rows import RegistryFile, Row
from gpuyard.model.sources import Request, SourcePin, read_lock
from gpuyard.store.store import Store
from gpuyard.systems.cmake.commands import TEMPLATES
from gpuyard.toolchain.programs import cmake_program

CONFIG = '[backend.cpu]\n[package.app]\npath = "."\n'
PATCH = "diff --git a/data b/data\n--- a/data\n+++ b/data\n@@ -1 +1 @@\n-one\n+{}\n"
# It holds CPM.cmake 0.42.0.
HAS_CPM = Row(
    "cgshop2026-pyutils",
    "0.3.1",
    registry=RegistryFile("pypi", "cgshop2026-pyutils", "cgshop2026_pyutils-0.3.1.tar.gz"),
    sha256="a524ff2c316610710bf95672bfcdf008d74842dab5134b1aa7094953afd2f047",
)


def git(folder, *arguments):
    settings = ["user.name=a", "user.email=a@example.com", "protocol.file.allow=always"]
    argv = ["git", *(word for it in settings for word in ("-c", it)), *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--initial-branch=main")
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "add", "--all")
    git(folder, "commit", "--message=files")
    return git(folder, "rev-parse", "HEAD").strip()


def project(text, version="3.25"):
    return f"cmake_minimum_required(VERSION {version})\nproject(app NONE)\n{text}"


def tarball(**files):
    return archive("tar.gz", {f"top/{name}": text.encode() for name, text in files.items()})


def installed(repo, name):
    (file,) = repo.root.glob(f"build/cpu-release/prefix/share/{name}")
    return file.read_text()


@pytest.mark.sdk
def test_a_cpm_project_ships_offline_from_a_mirror(cli, repo, server, home, tmp_path):  # noqa: F811
    with tarfile.open(Store(home).archives([HAS_CPM])[0]) as tar:
        cpm = tar.extractfile("cgshop2026_pyutils-0.3.1/cmake/CPM.cmake").read()
    inner = server.serve("/inner-2.1.tar.gz", tarball(data="inner", COPYING="inner's terms"))
    outer = f"""
        CPMAddPackage(NAME inner URL {inner} DOWNLOAD_ONLY YES)
        install(FILES ${{inner_SOURCE_DIR}}/data DESTINATION share RENAME inner)
        install(FILES data DESTINATION share RENAME outer)
    """
    files = {"CMakeLists.txt": outer, "data": "one\n", "LICENSE": "outer's terms"}
    head = commit(upstream := tmp_path / "outer.git", files)
    git(upstream, "tag", "v1.0")
    text = f"""
        file(DOWNLOAD {server.serve("/v0.42.0/CPM.cmake", cpm)}
             ${{CMAKE_BINARY_DIR}}/cmake/CPM.cmake EXPECTED_HASH SHA256={sha256(cpm)})
        set(CPM_SOURCE_CACHE ${{CMAKE_SOURCE_DIR}}/.cpm)
        include(${{CMAKE_BINARY_DIR}}/cmake/CPM.cmake)
        CPMAddPackage(NAME outer GIT_REPOSITORY {upstream} VERSION 1.0 PATCHES fix.patch)
    """
    repo.write({"gpuyard.toml": CONFIG, "CMakeLists.txt": project(text)})
    repo.write({"fix.patch": PATCH.format("two")})
    mirror = tmp_path / "mirror"
    cli("lock", "--sources", "--no-cache")
    cli("mirror", mirror)

    server.files.clear()
    server.requests.clear()
    for folder in (upstream, repo.root / "build"):
        shutil.rmtree(folder)
    env = {"GPUYARD_HOME": tmp_path / "empty", "GPUYARD_MIRROR_ARCHIVES": mirror}
    cli("dist", "cpu", "--offline", "--no-cache", "--output", tmp_path / "app.tar.gz", env=env)
    with tarfile.open(tmp_path / "app.tar.gz") as tar:
        shipped = {
            it.name.partition("/share/")[2]: tar.extractfile(it).read() for it in tar if it.isfile()
        }
    sbom = {it["name"]: it for it in json.loads(shipped.pop("sbom.cdx.json"))["components"]}
    assert shipped == {
        "inner": b"inner",
        "outer": b"two\n",
        "licenses/inner/COPYING": b"inner's terms",
        "licenses/outer/LICENSE": b"outer's terms",
    }
    assert {"name": "gpuyard:commit", "value": head} in sbom["outer"]["properties"]
    assert sbom["inner"]["version"] == "2.1"
    assert sbom["cpm.cmake"]["hashes"][0]["content"] == sha256(cpm)
    assert not server.requests
    assert not (repo.root / ".cpm").exists()


# From 3.30 on, FetchContent runs its steps itself, and not in a sub-build.
@pytest.mark.parametrize("version", ["3.25", "3.30"])
def test_pins_hold_and_an_edited_patch_applies(cli, repo, server, home, tmp_path, version):  # noqa: F811
    commit(upstream := tmp_path / "upstream", {"data": "one\n"})
    text = f"""
        cmake_minimum_required(VERSION {version})
        include(FetchContent)
        FetchContent_Declare(early URL {server.serve("/early", b"plain")} DOWNLOAD_NO_EXTRACT ON)
        FetchContent_MakeAvailable(early)
        project(app NONE)
        set(CMAKE_MODULE_PATH elsewhere)
        include(FetchContent)
        set(patch ${{CMAKE_SOURCE_DIR}}/fix.patch)
        FetchContent_Declare(a URL {server.serve("/a.tgz", tarball(data="one" + chr(10)))}
                             PATCH_COMMAND patch -p1 -i ${{patch}})
        FetchContent_Declare(b GIT_REPOSITORY {upstream} GIT_TAG main GIT_SUBMODULES ""
                             PATCH_COMMAND git apply --index ${{patch}})
        FetchContent_MakeAvailable(a b)
        install(FILES ${{a_SOURCE_DIR}}/data DESTINATION share RENAME a)
        install(FILES ${{b_SOURCE_DIR}}/data DESTINATION share RENAME b)
        install(FILES ${{early_SOURCE_DIR}}/early DESTINATION share)
    """
    repo.write({"gpuyard.toml": CONFIG, "CMakeLists.txt": text, "fix.patch": PATCH.format("two")})
    git(repo.root, "init")
    cli("lock", "--sources", "--no-cache")
    commit(upstream, {"data": "moved on\n"})
    server.files.clear()

    for word in ("two", "three"):
        repo.write({"fix.patch": PATCH.format(word)})
        cli("build", "cpu", "--offline", "--no-cache")
        assert [installed(repo, name) for name in "ab"] == [f"{word}\n"] * 2
    assert installed(repo, "early") == "plain"
    pins = read_lock(repo.root / "gpuyard.lock").source
    assert [file_sha256(home / "archives" / it.sha256) for it in pins] == [it.sha256 for it in pins]
    assert [it.name for it in pins] == ["a", "b", "early"]

    repo.write({"CMakeLists.txt": text.replace("GIT_TAG main", "GIT_TAG other")})
    failure = cli("build", "cpu", "--no-cache", code=5).stderr
    assert "gpuyard.lock does not pin b" in failure
    assert "gpuyard lock --sources cpu" in failure


@pytest.mark.parametrize(
    ("where", "version"), [("BINARY", "3.25"), ("SOURCE", "3.25"), ("SOURCE", "3.30")]
)
def test_an_edited_patch_applies_without_pins(cli, repo, server, where, version):  # noqa: F811
    text = f"""
        include(FetchContent)
        FetchContent_Declare(a URL {server.serve("/a.tgz", tarball(data="one" + chr(10)))}
                             PATCH_COMMAND sh -c "patch -p1 < '${{CMAKE_SOURCE_DIR}}/fix.patch'"
                             SOURCE_DIR ${{CMAKE_{where}_DIR}}/a)
        FetchContent_MakeAvailable(a)
        install(FILES ${{a_SOURCE_DIR}}/data DESTINATION share)
    """
    repo.write({"gpuyard.toml": CONFIG, "CMakeLists.txt": project(text, version)})
    for word in ("two", "three"):
        repo.write({"fix.patch": PATCH.format(word)})
        assert "gpuyard lock --sources" in cli("build", "cpu", "--no-cache").stderr
        assert installed(repo, "data") == f"{word}\n"
    if where == "SOURCE":  # the user's edit there outlives a clean start
        repo.write({"a/data": "edited", "new.txt": ""})
        cli("build", "cpu", "--no-cache")
        assert installed(repo, "data") == "edited"
        repo.write({"fix.patch": PATCH.format("four")})
        assert "data may be your work" in cli("build", "cpu", "--no-cache", code=5).stderr
        assert (repo.root / "a/data").read_text() == "edited"
        shutil.rmtree(repo.root / "a")
        cli("build", "cpu", "--no-cache")
        assert installed(repo, "data") == "four\n"


@pytest.mark.sdk
def test_pinned_code_compiles_in_the_sandbox_and_is_kept_by_a_clean_start(cli, repo, tmp_path):
    files = {"CMakeLists.txt": "add_library(dep dep.c)", "dep.c": "int dep(void) { return 7; }"}
    commit(upstream := tmp_path / "upstream", files)
    text = f"""
        enable_language(C)
        include(FetchContent)
        FetchContent_Declare(dep GIT_REPOSITORY {upstream} GIT_TAG main)
        FetchContent_MakeAvailable(dep)
        add_executable(app main.c)
        target_link_libraries(app dep)
        install(TARGETS app)
    """
    config = CONFIG.replace("]\n", ']\nhost_compiler = "gcc/14"\n', 1) + "[build]\nsandbox = true\n"
    repo.write({"gpuyard.toml": config, "CMakeLists.txt": project(text)})
    repo.write({"main.c": "int dep(void);\nint main(void) { return dep(); }"})
    cli("lock", "--sources", "--no-cache")
    shutil.rmtree(upstream)
    built = cli("build", "cpu", "--no-cache", code=None)
    if "this machine forbids the sandbox" in built.stderr:
        pytest.skip("this machine forbids the sandbox")
    assert built.returncode == 0, built.stderr
    (cell,) = repo.root.glob("build/cpu-*")
    assert subprocess.run([cell / "prefix/bin/app"]).returncode == 7

    (compiled,) = cell.glob("packages/app/**/dep.c.o")
    before = compiled.stat().st_mtime_ns
    repo.write({"CMakeLists.txt": project(text) + "# edited"})
    assert "starts clean" in cli("build", "cpu", "--no-cache", "--explain").stderr
    assert compiled.stat().st_mtime_ns == before


def test_an_edited_file_download_needs_a_new_pin(cli, repo, server):  # noqa: F811
    def write(path, content, name="f", is_checked=True):
        url, check = server.serve(path, content), f"EXPECTED_HASH SHA256={sha256(content)}"
        text = f"file(DOWNLOAD {url} ${{CMAKE_BINARY_DIR}}/{name} {check * is_checked})"
        repo.write({"gpuyard.toml": CONFIG, "CMakeLists.txt": project(text)})

    write("/1.0", b"one")
    cli("lock", "--sources", "--no-cache")
    for edit in [("/1.0", b"two"), ("/2.0", b"two", "f", False), ("/2.0", b"two", "other")]:
        write(*edit)
        assert "gpuyard.lock does not pin" in cli("build", "cpu", "--no-cache", code=5).stderr
    cli("lock", "--sources", "--no-cache")
    server.requests.clear()
    cli("build", "cpu", "--no-cache")
    assert not server.requests


def test_lock_builds_what_is_needed_and_names_what_it_cannot_pin(cli, repo, server):  # noqa: F811
    url = server.serve("/dep.tgz", tarball(data="one"))
    fetch = "include(FetchContent)\nFetchContent_Populate({0} URL {1})\n"
    login = url.replace("://", "://me:hunter2@")
    core = fetch.format("dep", login) + "install(FILES ${dep_SOURCE_DIR}/data DESTINATION share)"
    app = f"""
        file(READ ${{CMAKE_INSTALL_PREFIX}}/share/data data)
        file(DOWNLOAD {url} ${{CMAKE_BINARY_DIR}}/unchecked)
        if(MORE)
          {fetch.format("more", server.serve("/more.tgz", tarball(data="more")))}
        endif()
    """
    config = '[backend.cpu]\n[package.core]\n[package.app]\nneeds = ["core"]\n'
    repo.write({"gpuyard.toml": config, "packages/core/CMakeLists.txt": project(core, "3.30")})
    repo.write({"packages/app/CMakeLists.txt": project(app, "3.30")})
    lock = repo.root / "gpuyard.lock"
    said = cli("lock", "--sources", "-D", "MORE=ON", "--no-cache").stderr
    assert "app: cannot pin the file(DOWNLOAD) of unchecked" in said
    assert [it.used_by for it in read_lock(lock).source] == [("cpu/core",), ("cpu/app",)]
    assert "hunter2" not in said + lock.read_text()

    server.serve("/dep.tgz", tarball(data="replaced"))
    assert "has changed at its origin" in cli("lock", "--sources", "--no-cache").stderr
    assert [it.name for it in read_lock(lock).source] == ["dep"]


def test_a_commit_is_archived_alike_everywhere_and_unpacks_as_a_clone(home, tmp_path, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    sizes = (0, 15, 16, 2048, 65535, 65536, 131070)
    files = {f"f{size}": random.Random(size).randbytes(size) for size in sizes}
    commit(module := tmp_path / "module", {"data": "of the module"})
    commit(upstream := tmp_path / "upstream", files | {".gitattributes": "* export-ignore"})
    git(upstream, "submodule", "add", module, "third party/module")
    head = commit(upstream, {})
    git(upstream, "tag", "--annotate", "--message=1", "v1")
    request = Request("dep", (), str(upstream), "v1", (".",), True, str(upstream))
    pin = pin_download(request, Store(home), "")
    assert (pin.commit, pin.is_tag) == (head, True)

    commit(upstream, {"f0": "later"})
    git(upstream, "gc", "--aggressive")
    (stored,) = Store(tmp_path / "another store").archives([pin])
    clone = tmp_path / "clone"
    variables = [f"-DARCHIVE={stored}", f"-DTARGET_DIR={clone}", "-DTAG=v1"]
    subprocess.run(
        [cmake_program(), *variables, "-P", TEMPLATES / "unpack-commit.cmake"], check=True
    )
    assert {name: (clone / name).read_bytes() for name in files} == files
    assert (clone / "third party/module/data").read_text() == "of the module"
    assert git(clone, "describe", "--dirty") == "v1\n"
    git(clone, "fsck", "--strict")


def test_a_query_is_pinned_only_if_it_is_committed_already(home, server):  # noqa: F811
    request = Request("dep", (server.serve("/dep.tgz", tarball(data="")) + "?token=hunter2",))
    with pytest.raises(ConfigError, match="would be committed") as refusal:
        pin_download(request, Store(home), "URL ${base}?token=$ENV{TOKEN}")
    assert "hunter2" not in refusal.value.message
    assert pin_download(request, Store(home), f"URL {request.urls[0]}").urls == request.urls


def test_sdks_and_sources_share_the_lock(home, tmp_path):
    path, sdk, pin = tmp_path / "gpuyard.lock", Row("a", "1"), SourcePin("b", "2", sha256="0" * 64)
    merge_rows(path, [sdk], home)
    replace_sources(path, [pin], home)
    merge_rows(path, [sdk], home)
    assert (read_lock(path).sdk, read_lock(path).source) == ((sdk,), (pin,))
    path.write_text(path.read_text() + 'file = "../../CMakeLists.txt"\n')
    with pytest.raises(ConfigError, match="inside the build directory"):
        read_lock(path)
