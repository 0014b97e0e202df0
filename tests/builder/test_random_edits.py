"""After any edits, failed builds and killed builds, the prefix equals an uncached clean build's.

Two checkouts share a compiler cache. Every fourth seed builds for CUDA, and every other has a
recipe. For a long run: EDIT_SEEDS=20 EDIT_STEPS=30 pytest THIS_FILE.
"""

import os
import random
import shutil
import subprocess
import sys
import textwrap
import time
from functools import partial

import pytest
from support.caching import User, section
from support.recipes import header_recipe

FIRST_SEED = int(os.environ.get("EDIT_FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("EDIT_SEEDS", "2")))
STEPS = int(os.environ.get("EDIT_STEPS", "5"))

# Each is 0, 1 or 2, and `project` says what that means.
KNOBS = [
    *("source", "header", "public", "shadow", "probed", "globbed", "found", "default", "option"),
    *("template", "read", "generator", "script", "shape", "twice", "needs", "exports", "linkage"),
    *("recipe", "kernel", "checked", "version", "undeclared", "nested", "env"),
]
# A build id would depend on the build directory's RUNPATH.
HEAD = """
cmake_minimum_required(VERSION 3.25)
project({} {})
add_link_options(-Wl,--build-id=none)
"""
BASE = """
option(FAST "" {default})
set(LEVEL 0 CACHE STRING "")
file(READ number.txt NUMBER)
file(STRINGS version.h VERSION)
string(REGEX MATCH "[0-9]" VERSION "${{VERSION}}")
configure_file(config.h.in config.h)
find_file(LOCAL local.h PATHS ${{CMAKE_SOURCE_DIR}}/extra NO_DEFAULT_PATH)
file(GLOB more more/*.cpp)
add_custom_command(OUTPUT table.h COMMAND sh ${{CMAKE_SOURCE_DIR}}/table.sh DEPENDS table.sh)
add_library(base {linkage} base.cpp check.cpp table.h ${{more}})
target_include_directories(base PRIVATE override defaults ${{CMAKE_BINARY_DIR}})
target_compile_definitions(base PRIVATE FAST=$<BOOL:${{FAST}}> LOCAL=$<BOOL:${{LOCAL}}>)
target_link_options(base PRIVATE -Wl,--version-script=${{CMAKE_SOURCE_DIR}}/exports.map)
install(TARGETS base EXPORT base INCLUDES DESTINATION include)
install(EXPORT base FILE base-config.cmake DESTINATION lib/cmake/base)
install(DIRECTORY include/ DESTINATION include)
"""
BASE_SOURCE = """
#include "config.h"
#include "table.h"
#include "own.h"
#include "version.h"
#include "value.h"
#if __has_include("maybe.h")
#include "maybe.h"
#else
#define MAYBE 0
#endif
int values[] = {{{source}, OWN, VALUE, MAYBE, FAST, LOCAL, CONFIG, TABLE}};
int base(int i) {{ return values[i]; }}
"""
APP = """
find_package(base REQUIRED)
add_executable(app main.cpp)
target_link_libraries(app base)
install(TARGETS app)
include(CheckCXXSymbolExists)
find_path(HEADERS base.h)
set(CMAKE_REQUIRED_INCLUDES ${HEADERS})
check_cxx_symbol_exists(CHECKED base.h HAS)
target_compile_definitions(app PRIVATE HAS=$<BOOL:${HAS}>)
"""
KERNELS = "\nenable_language(CUDA)\nadd_library(k SHARED k.cu)\ninstall(TARGETS k)"
NESTED = """
include(ExternalProject)
ExternalProject_Add(nested SOURCE_DIR ${CMAKE_SOURCE_DIR}/nested
  CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX})
"""
OPTIONAL = "find_package(data CONFIG QUIET)\ntarget_compile_definitions(app PRIVATE D=${DATA}+0)"
MAIN = """
#include <base.h>
#ifndef D
#define D 7
#endif
#if __has_include(<extra.h>)
const char* flavour =
#include <extra.h>
;
#endif
int main() { return base(PUBLIC) + 10 * D + 100 * HAS; }
"""
# It leaves half a table for as long as the test wants.
GENERATOR = """
echo '#define TABLE 99' > table.h
stall=$(cd "$(dirname "$0")/../.." && pwd).stall
if [ -e "$stall" ]; then touch "$stall"ed; sleep 60; fi
echo "#define TABLE {generator} + $(cat "$(dirname "$0")/undeclared.txt")" > table.h
"""


class Link(str):
    __slots__ = ()


def project(knobs, backend, has_recipe):
    k = type("Knobs", (), knobs)
    default, linkage = ("OFF", "ON", "OFF")[k.default], ("SHARED", "STATIC", "SHARED")[k.linkage]
    script = 'install(CODE "file(INSTALL ${CMAKE_SOURCE_DIR}/note DESTINATION'
    script += ' \\${CMAKE_INSTALL_PREFIX}/share)")'
    base = {
        "CMakeLists.txt": HEAD.format("base", "CXX")
        + BASE.format(default=default, linkage=linkage),
        "base.cpp": BASE_SOURCE.format(**knobs),
        "check.cpp": '#include "own.h"\nstatic_assert(OWN < 3, "broken");',
        "own.h": f"#define OWN {k.header}",
        "defaults/value.h": "#define VALUE 0",
        "override/.keep": "",
        "override/value.h": k.shadow and f"#define VALUE {k.shadow}",
        "defaults/maybe.h": k.probed and f"#define MAYBE {k.probed}",
        f"more/more{k.globbed}.cpp": k.globbed and f"int more() {{ return {k.globbed}; }}",
        "extra/local.h": k.found and "\n",
        "config.h.in": f"#define CONFIG {k.template} + 10 * @NUMBER@ + 100 * @LEVEL@ + @VERSION@"
        "$ENV{MORE}",
        "version.h": f"#define VERSION {k.version}",
        "undeclared.txt": str(k.undeclared),
        "number.txt": str(k.read),
        "table.sh": GENERATOR.format(**knobs),
        "exports.map": f"V{k.exports} {{ global: *; }};",
        "include/base.h": f"#define PUBLIC {k.public}\nint base(int);"
        + "\n#define CHECKED 1" * (k.checked == 1),
        "include/v2/a.h": "a",
        "include/api" + "/b.h" * (k.shape == 0): Link("v2") if k.shape == 1 else "b",
        "include/twice.h": k.twice and f"{k.twice}",
    }
    data = {
        "CMakeLists.txt": HEAD.format("data", "NONE")
        + "install(FILES data-config.cmake DESTINATION lib/cmake/data)\n"
        + "install(FILES twice.h DESTINATION include)\n" * (k.twice != 1)
        + NESTED * bool(k.nested)
        + script * bool(k.script),
        "nested/CMakeLists.txt": HEAD.format("nested", "NONE")
        + "install(FILES nested.txt DESTINATION share)",
        "nested/nested.txt": str(k.nested),
        "data-config.cmake": f"set(DATA {k.needs})",
        "twice.h": f"{k.twice}",
        "note": str(k.script),
    }
    app = {"CMakeLists.txt": HEAD.format("app", "CXX") + APP + OPTIONAL, "main.cpp": MAIN}
    config = f"[package.base]\n{f'options.LEVEL = {k.option}' * bool(k.option)}\n"
    config += f'env.MORE = "+ 1000 * {k.env}"\n' * bool(k.env) + "[package.app]\n"
    needs = ["base", *["data"][: k.needs], *["extra"][:has_recipe]]
    config += f"needs = {needs}\n" + "[package.data]\n" * bool(k.needs)
    top = {}
    if backend != "cpu":
        config += f'[backend."{backend}"]\narchs = ["90"]\n'
        base["CMakeLists.txt"] += KERNELS
        base["k.cu"] = f'#include "own.h"\n__global__ void k(int* p) {{ *p = OWN + {k.kernel}; }}'
    if has_recipe:
        config += f"[third_party.extra]\noptions.flavour = '\"{k.recipe}\"'\n"
        recipe = header_recipe("extra", 'version = "1.0"')
        top = {name: textwrap.dedent(text) for name, text in recipe.items()}
    return {"gpuyard.toml": config, **top} | {
        f"packages/{name}/{path}": text
        for name, files in {"base": base, "data": data, "app": app}.items()
        for path, text in files.items()
        if text != 0
    }


class Checkout:
    def __init__(self, root, home, rng, backend):
        self.backend = backend
        self.root, self.rng, self.files = root, rng, {}
        self.env = os.environ | {"GPUYARD_HOME": str(home)}

    def write(self, files):
        """Change what differs, in one of the ways of editors, git, mv and rsync."""
        for name in self.files.keys() - files.keys():
            (path := self.root / name).unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
        for name in [name for name in files if files[name] != self.files.get(name)]:
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            before = path.lstat().st_mtime_ns if name in self.files else 10**18
            if path.is_symlink() or isinstance(files[name], Link) or self.rng.random() < 0.5:
                path.unlink(missing_ok=True)
            (path.symlink_to if isinstance(files[name], Link) else path.write_text)(files[name])
            if when := self.rng.choice([None, before, 10**18]):
                os.utime(path, ns=(when, when), follow_symlinks=False)
        self.files = files

    def start(self, *flags):
        argv = [sys.executable, "-m", "gpuyard", "build", self.backend, *flags]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(argv, cwd=self.root, env=self.env, **output)

    def build(self, *flags, code=0):
        output = (process := self.start(*flags)).communicate()[0]
        assert process.returncode == code and "Traceback" not in output, output
        return output

    def kill_a_build(self):
        """Kill it in the generator if that runs, or else at a random moment."""
        stalled, deadline = self.root.with_suffix(".stalled"), time.time() + self.rng.uniform(0, 4)
        (stall := self.root.with_suffix(".stall")).touch()
        with self.start() as process:
            while process.poll() is None and not stalled.exists() and time.time() < deadline:
                time.sleep(0.01)
            process.kill()
        stall.unlink()
        stalled.unlink(missing_ok=True)

    def prefix(self):
        (top,) = self.root.glob("build/*/prefix")
        return {str(path.relative_to(top)): _content(path) for path in top.rglob("*")}


def _content(path):
    if path.is_symlink():
        return path.readlink()
    if path.name == "libk.so":  # plain nvcc names host symbols after its temporary files
        return section(path, ".text"), section(path, ".nv_fatbin")
    return None if path.is_dir() else (path.stat().st_mode, path.read_bytes())


@pytest.mark.sdk
@pytest.mark.parametrize("seed", SEEDS)
def test_an_incremental_cached_build_equals_a_clean_one(tmp_path, seed):
    backend = "cuda-13.2" if seed % 4 == 1 else "cpu"
    files = partial(project, backend=backend, has_recipe=seed % 2 == 0)
    rng, home = random.Random(seed), User(tmp_path, {}, backend).home
    *checkouts, clean = (Checkout(tmp_path / name, home, rng, backend) for name in "abc")
    knobs, history, reports = dict.fromkeys(KNOBS, 0), [], []
    for checkout in checkouts:
        checkout.write(files(knobs))
        reports.append(checkout.build())
    turns = []
    for step in range(STEPS):
        # The knobs take turns, in groups small enough that one rebuild seldom hides a miss.
        turns = turns or rng.sample(KNOBS, len(KNOBS))
        edits = [turns.pop() for _ in range(min(len(turns), rng.choice([1, 2, 4, 6])))]
        knobs |= {name: (knobs[name] + rng.choice([1, 2])) % 3 for name in edits}
        checkout = rng.choice(checkouts)
        mishap = ("", "fail", "", "kill", "")[step % 5]
        abandoned = knobs | {rng.choice(KNOBS): rng.randrange(3)}
        history.append((checkout.root.name, {n: knobs[n] for n in edits}, mishap))
        if mishap == "fail":
            checkout.write(files(abandoned | {"header": 3}))
            checkout.build(code=5)
        elif mishap == "kill":
            checkout.write(files(abandoned | {"generator": rng.choice([3, knobs["generator"]])}))
            checkout.kill_a_build()
        for each in (checkout, clean):
            each.write(files(knobs))
        reports.append(checkout.build())
        clean.build("--no-cache")
        got, wanted = checkout.prefix(), clean.prefix()
        assert "bin/app" in wanted
        assert not {name for name, _ in got.items() ^ wanted.items()}, history
        shutil.rmtree(clean.root / "build")
    assert any("cache: " in report and "cache: 0 hits" not in report for report in reports)
