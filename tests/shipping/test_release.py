"""What `wheel` and `dist` refuse, and that each way out works."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.recipes import header_recipe

from gpuyard.elf.reader import Elf, open_view, read_linkage
from gpuyard.shipping.leaks import compiled_in_paths
from gpuyard.shipping.relocation import relocate_text_and_links
from gpuyard.toolchain.programs import cmake_program

pytestmark = pytest.mark.sdk

CPU = '[backend.cpu]\nglibc = "2.28"\n'
CUDA = '[backend."cuda-13.2"]\narchs = ["80", "90"]\nglibc = "2.28"\n'
PROJECT = "cmake_minimum_required(VERSION 3.25)\nproject(p C)\n"
PYPROJECT = """
    [build-system]
    requires = ["scikit-build-core"]
    build-backend = "scikit_build_core.build"
    [project]
    name = "{}"
    version = "1"
"""


def setup_py(name, extension="", more=""):
    return f"""
        from setuptools import Extension, setup
        module = Extension("{name}", ["{name}.c"], {extension})
        setup(name="{name}", version="1", py_modules=[], ext_modules=[module], {more})
    """


def unpacked(result, site):
    for wheel in result.json["wheels"]:
        with zipfile.ZipFile(wheel["path"]) as opened:
            opened.extractall(site)
    return site


def run_with_ctypes(code, site):
    program = f"from ctypes import CDLL; from glob import glob; {code}"
    return subprocess.check_output([sys.executable, "-c", program], cwd=site, text=True).strip()


def compile_c(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    argv = ["cc", "-xc", "-", "-shared", "-fPIC", "-o", output, *flags]
    subprocess.run(argv, input=source, text=True, check=True)
    return output


def test_dist_names_every_fault_at_once_and_passes_when_each_is_mended(repo, cli, tmp_path):
    lists = f"""{PROJECT}
        enable_language(ASM)
        add_executable(app main.c image.S)
        target_compile_definitions(app PRIVATE DATA="${{PROJECT_SOURCE_DIR}}/data")
        target_compile_options(app PRIVATE -march=native ${{LATER}})
        target_link_options(app PRIVATE ${{LINK}})
        install(TARGETS app)
        install(FILES libold.so DESTINATION lib)
        install(FILES main.c DESTINATION ${{PLACE}})
    """
    config = CPU + '[package.app]\npath = "app"\n'
    repo.write(
        {
            "gpuyard.toml": config + f'options = {{ PLACE = "{tmp_path}/etc" }}',
            ".gitignore": "*.so",
            "app/CMakeLists.txt": lists,
            "app/main.c": "int puts(const char*);\nint main() { puts(DATA); }",
            "app/image.S": '.section .rodata\n.ascii "kernel"\n',
        }
    )
    old = compile_c("int old;", repo.root / "app/libold.so")
    os.utime(old, (1e9, 1e9))
    errors = cli("dist", "cpu", code=6).stderr
    assert " is compiled with -march=native" in errors
    assert "an executable stack is asked for by bin/app" in errors
    assert f"lib/libold.so is a copy of {old}" in errors
    assert f"it installs {tmp_path}/etc/main.c" in errors
    assert f"bin/app holds the path {repo.root}/app/data" in errors
    assert not (repo.root / "dist").exists()

    baseline = {"x86_64": "x86-64", "aarch64": "armv8-a"}[os.uname().machine]
    options = f'PLACE = "etc", LINK = "-Wl,-z,noexecstack", LATER = "-march={baseline}"'
    mended = f'options = {{ {options} }}\nallow_paths = ["bin/app"]'
    repo.write({"gpuyard.toml": config + mended, ".gitignore": "*.so\n!libold.so"})
    cli("dist", "cpu")


def test_a_wheel_gets_the_same_checks(repo, cli):
    flags = 'extra_compile_args=["-march=native"], extra_link_args=["-Wl,-z,execstack"]'
    repo.write(
        {
            "gpuyard.toml": CUDA + '[package.m]\npath = "."',
            "setup.py": setup_py("m", flags, 'packages=["pkg"], package_data={"pkg": ["*.so"]}'),
            "m.c": "int m;",
            "pkg/__init__.py": "",
            "csrc/kernel.cu": "",
            "tests/probe.cu": "",
        }
    )
    os.utime(compile_c("int old;", repo.root / "pkg/_old.abi3.so"), (1e9, 1e9))
    errors = cli("wheel", "cuda", "--no-cache", code=6).stderr
    assert "it has GPU sources (csrc/kernel.cu), but built no device code" in errors
    assert "m.c is compiled with -march=native" in errors
    assert "an executable stack is asked for by m.cpython" in errors
    assert "pkg/_old.abi3.so is a copy of" in errors


def test_packed_sources_do_not_stand_for_an_extension_that_was_left_out(repo, cli):
    setup = """
        from setuptools import setup
        setup(name="m", version="1", packages=["m"], package_data={"m": ["*.cu"]}, ext_modules=[])
    """
    config = CUDA + '[package.m]\npath = "."'
    repo.write({"gpuyard.toml": config, "setup.py": setup, "m/__init__.py": "", "m/k.cu": ""})
    cli("wheel", "cuda", "--no-cache")
    repo.write({"setup.py": setup.replace("[]", "[CUDAExtension()] if False else []")})
    errors = cli("wheel", "cuda", "--no-cache", code=6).stderr
    assert "it has GPU sources (m/k.cu), but built no device code" in errors


def test_kernels_that_a_binary_holds_as_text_are_not_missing(repo, cli):
    kernel = "__global__ void scale(float *x) {}"
    files = {"CMakeLists.txt": f"{PROJECT}add_library(m SHARED m.c)\ninstall(TARGETS m)"}
    files |= {"m.c": f'const char *text = "{kernel}";', "k.cu": kernel}
    repo.write({"gpuyard.toml": CUDA + '[package.m]\npath = "."', **files})
    repo.write({"other.cu": kernel.replace("scale", "shift")})
    assert "it has GPU sources (other.cu), but" in cli("dist", "cuda", code=6).stderr


def test_a_fat_binary_that_lacks_an_architecture_needs_partial(repo, cli):
    config = CUDA + '[package.k]\npath = "."\n'
    repo.write(
        {
            "gpuyard.toml": config,
            "CMakeLists.txt": PROJECT.replace(" C)", " CUDA)")
            + """
                add_library(hopper OBJECT b.cu)
                set_target_properties(hopper PROPERTIES
                    CUDA_ARCHITECTURES 90-real POSITION_INDEPENDENT_CODE ON)
                add_library(k SHARED a.cu $<TARGET_OBJECTS:hopper>)
                install(TARGETS k)
            """,
            "a.cu": "__global__ void a() {}",
            "b.cu": "__global__ void b() {}",
        }
    )
    assert "lib/libk.so lacks sm_80 in 1 of its 2" in cli("dist", "cuda", code=6).stderr
    repo.write({"gpuyard.toml": config + 'partial = ["lib/libk.so"]'})
    cli("dist", "cuda")


def test_dist_names_what_the_machine_must_have_and_refuses_what_none_has(repo, cli, tmp_path):
    site = tmp_path / "opt"
    library = compile_c("int f() { return 0; }", site / "lib/libsite.so", "-Wl,-soname,libsite.so")
    config = '[backend.cpu]\n[package.app]\npath = "."\n'
    repo.write(
        {
            "gpuyard.toml": config,
            "CMakeLists.txt": f"""{PROJECT}
                add_executable(app main.c)
                target_link_libraries(app "{library}" -Wl,--no-as-needed resolv)
                install(TARGETS app)
            """,
            "main.c": "int f(); int main() { return f(); }",
        }
    )
    assert "bin/app needs libsite.so, which is neither" in cli("dist", "cpu", code=6).stderr
    repo.write({"gpuyard.toml": config + f'[external.site]\npath = "{site}"'})
    assert "the machine must have libresolv.so.2, libsite.so\n" in cli("dist", "cpu").stderr


def test_a_wheel_is_stripped_and_carries_libraries_plugins_and_licences(repo, cli, tmp_path):
    config = CPU + '[package.core]\npath = "core"\n[package.m]\npath = "m"\n'
    config += 'needs = ["core", "header"]\n'
    stray = "install(FILES m.c DESTINATION ${PROJECT_SOURCE_DIR}/out)"
    lists = f"""{PROJECT}
        find_library(CORE core REQUIRED)
        add_library(engine SHARED engine.c)
        target_link_libraries(engine ${{CORE}})
        add_library(m MODULE m.c)
        target_compile_options(m PRIVATE -g)
        target_link_libraries(m engine)
        install(TARGETS engine DESTINATION m/lib)
        install(TARGETS m DESTINATION m)
    """
    repo.write(
        {
            "gpuyard.toml": config,
            "core/CMakeLists.txt": f"""{PROJECT}
                add_library(core SHARED core.c)
                target_link_libraries(core dl -Wl,--no-as-needed gomp)
                add_library(fast MODULE fast.c)
                install(TARGETS core fast LIBRARY DESTINATION lib)
                install(FILES fast.c DESTINATION share/core RENAME table.dat)
            """,
            "core/core.c": '#include <dlfcn.h>\nint core() { return !!dlopen("libfast.so", 2); }',
            "core/fast.c": "int fast;",
            "core/LICENSE": "Do as you like.",
            "m/pyproject.toml": PYPROJECT.format("m"),
            **header_recipe("header", 'version = "1.0"'),
            "m/CMakeLists.txt": lists + stray,
            "m/engine.c": "int core(); int engine() { return core(); }",
            "m/m.c": "int engine(); int go() { return engine(); }",
        }
    )
    errors = cli("wheel", "cpu", code=6).stderr
    assert "core installs lib/libfast.so, share/core/table.dat, which the wheel would" in errors
    assert f"it installs {repo.root}/m/out/m.c, which would not be packed" in errors

    lists += "find_library(FAST fast REQUIRED)\ninstall(FILES ${FAST} DESTINATION m/plugins)"
    repo.write({"gpuyard.toml": config + 'wheel.exclude = ["*.dat"]', "m/CMakeLists.txt": lists})
    made = cli("wheel", "cpu", "--json")
    assert "m: copied into the wheel: libcore.so, libgomp.so.1" in made.stderr
    shutil.rmtree(repo.root / "build")
    site = unpacked(made, tmp_path / "site")
    assert run_with_ctypes("print(CDLL('./m/libm.so').go())", site) == "1"
    assert (site / "m-1.dist-info/licenses/core/LICENSE").read_text() == "Do as you like."
    assert (site / "m-1.dist-info/licenses/header/LICENSE").read_text() == "MIT"
    assert list(site.glob("m-1.dist-info/licenses/gcc*/*"))
    for binary in (site / "m/libm.so", *site.glob("m.libs/libcore*")):
        with open_view(binary) as view:
            assert not Elf(view).section_sizes(".debug", ".symtab")


@pytest.mark.parametrize("system", ["cmake", "python"])
def test_a_sibling_wheel_is_required_and_shares_its_libraries(repo, cli, tmp_path, system):
    def library(name, more):
        return f"{PROJECT}add_library({name} SHARED {name}.c)\n{more}"

    core = "find_library(BASE base)\ntarget_link_libraries(core ${BASE})\ninstall(TARGETS core)"
    repo.write(
        {
            "gpuyard.toml": CPU
            + f'[package.base]\n[package.core]\nneeds = ["base"]\nsystem = "{system}"\n'
            + '[package.addon]\nneeds = ["core"]',
            "packages/base/CMakeLists.txt": library("base", "install(TARGETS base)"),
            "packages/base/base.c": "int base() { static int n; return ++n; }",
            "packages/core/CMakeLists.txt": library("core", core),
            "packages/core/pyproject.toml": PYPROJECT.format("core"),
            "packages/core/core.c": "int base(); int core() { static int n; return ++n + base(); }",
            "packages/addon/setup.py": setup_py("addon", 'libraries=["core", "base"]'),
            "packages/addon/addon.c": "int base(), core(); void start() { base(); core(); }",
        }
    )
    site = unpacked(cli("wheel", "cpu", "--package", "addon", "--json"), tmp_path / "site")
    shutil.rmtree(repo.root / "build")
    assert "Requires-Dist: core==1\n" in (site / "addon-1.dist-info/METADATA").read_text()
    assert not (site / "addon.libs").exists()
    program = "CDLL(glob('./addon*.so')[0]).start(); print(CDLL('./lib/libcore.so').core())"
    assert run_with_ctypes(program, site) == "5"  # its second call, and the third of base


def test_wheel_exclude_leaves_a_library_to_the_machine(repo, cli, tmp_path):
    folder = tmp_path / "site/lib"
    compile_c("int verbs() { return 0; }", folder / "libverbs.so", "-Wl,-soname,libverbs.so")
    linked = f'libraries=["verbs"], library_dirs=["{folder}"], runtime_library_dirs=["{folder}"]'
    config = '[backend.cpu]\n[package.m]\npath = "."\n'
    source = "int verbs(); int go() { return verbs(); }"
    repo.write({"gpuyard.toml": config, "setup.py": setup_py("m", linked), "m.c": source})
    copied = cli("wheel", "cpu").stderr
    assert "copied into the wheel: libverbs.so" in copied
    assert "libverbs.so is copied from this machine, with no licence" in copied

    repo.write({"gpuyard.toml": config + 'wheel.exclude = ["libverbs.so*"]'})
    made = cli("wheel", "cpu", "--json")
    assert "the machine must have libverbs.so" in made.stderr
    (module,) = unpacked(made, tmp_path / "out").rglob("*.so*")
    assert "libverbs.so" in read_linkage(module).needed


def test_an_abi3_module_is_audited_and_tagged_though_it_needs_no_library(repo, cli):
    tag = f"cp3{sys.version_info[1]}"
    extension = 'py_limited_api=True, extra_link_args=["-Wl,--as-needed"]'
    module = """
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "m"};
        PyMODINIT_FUNC PyInit_m(void) { %s; return PyModuleDef_Init(&definition); }
    """
    repo.write(
        {
            "gpuyard.toml": '[backend.cpu]\n[package.m]\npath = "."',
            "setup.py": setup_py(
                "m", extension, f'options={{"bdist_wheel": {{"py_limited_api": "{tag}"}}}}'
            ),
            "m.c": module % 'PyCode_NewEmpty("", "", 0)',
        }
    )
    errors = cli("wheel", "cpu", code=6).stderr
    assert "does not keep to Python's stable ABI" in errors
    assert "PyCode_NewEmpty" in errors
    repo.write({"m.c": module % "PyLong_FromLong(0)"})
    (wheel,) = cli("wheel", "cpu", "--json").json["wheels"]
    assert "-abi3-manylinux" in wheel["path"]


def test_only_paths_that_a_binary_may_open_count(tmp_path):
    texts = ["/work/app/a.cpp:3: failed", "/work/app/k.cu", "/work/app/jit.cu", "-I/work/app/inc"]
    texts += ["/other/work/app/data", "/work/application"]
    source = "const char* texts[] = {" + ", ".join(f'"{it}"' for it in texts) + "};"
    library = compile_c(source, tmp_path / "a.so", "-g", "-Wl,-rpath,/work/app/lib")
    found = compiled_in_paths(library, [Path("/work/app")], ["nvcc -c ../k.cu"])
    assert found == {"/work/app/jit.cu", "/work/app/inc"}


@pytest.mark.parametrize("kind", ["function", "macro"])
def test_a_cmake_command_finds_the_moved_prefix(tmp_path, kind):
    (folder := tmp_path / "tree/lib/cmake").mkdir(parents=True)
    (folder / "k.cmake").write_text(
        f'\ufeff{kind}(show)\n  message("/old/prefix/share")\nend{kind}()\n'
        'set(LIBS "/gcc/x86_64/sysroot/usr/lib/libm.so;/gcc/lib/libgomp.so.1")\n'
        'list(APPEND LIBS "/cuda/lib64/libcudart_static.a")\n',
        "utf-8",
    )
    relocate_text_and_links(tmp_path / "tree", Path("/old/prefix"), [Path("/gcc"), Path("/cuda")])
    (script := tmp_path / "user.cmake").write_text(
        f'include("{folder}/k.cmake")\nshow()\nmessage("${{LIBS}}")\n'
    )
    done = subprocess.run([cmake_program(), "-P", script], capture_output=True, text=True)
    share, libraries = done.stderr.splitlines()
    assert Path(share).resolve() == tmp_path / "tree/share"
    assert libraries == "-lm;-lgomp;-lcudart_static"


@pytest.mark.parametrize(
    "text",
    [
        'set_target_properties(a PROPERTIES IMPORTED_LOCATION_RELEASE\n  "/cuda/lib/libcudart.so")',
        'set(A "/cuda/lib/libcudart.so")\nset_property(TARGET a PROPERTY IMPORTED_LOCATION ${A})',
        'set(LIBS "/cuda/lib/libnvrtc.alt.so")',
    ],
)
def test_a_path_that_no_plain_name_can_replace_stays(tmp_path, text):
    (config := tmp_path / "k.cmake").write_text(text)
    relocate_text_and_links(tmp_path, Path("/old/prefix"), [Path("/cuda")])
    assert config.read_text() == text
