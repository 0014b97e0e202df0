"""`build --shard` and `build --slurm`, with the real compilers."""

import os
import subprocess
from pathlib import Path

import pytest
from support.recipes import origins

ARCHS = {"cuda-13.2": ["80", "90", "100"], "rocm-5.7": ["gfx90a", "gfx1030", "gfx1100"]}
CONFIG = """
    [backend."{backend}"]
    archs = {archs}
    [package.base]
    path = "base"
    [package.app]
    path = "app"
    needs = ["base"]
"""
KERNEL = """
    #ifdef __HIP__
    #include <hip/hip_runtime.h>
    #define __CUDA_ARCH_LIST__ 0
    #endif
    __global__ void {name}(int* p) {{
      int list[] = {{__CUDA_ARCH_LIST__}};
      *p = sizeof list + list[0] + {seed};
    }}
    int {name}_answer() {{ return 20; }}
"""
BASE = """
    cmake_minimum_required(VERSION 3.25)
    project(base CXX {language})
    add_executable(generate generate.cpp)
    add_custom_command(OUTPUT base.h COMMAND generate > base.h)
    add_library(base SHARED kernel.cu host.cpp base.h)
    set_source_files_properties(kernel.cu PROPERTIES LANGUAGE {language})
    set_target_properties(base PROPERTIES SOVERSION 1 CUDA_SEPARABLE_COMPILATION ON)
    target_include_directories(base PRIVATE ${{PROJECT_BINARY_DIR}}
      INTERFACE $<INSTALL_INTERFACE:include>)
    install(TARGETS base generate EXPORT base-config)
    install(EXPORT base-config DESTINATION lib/cmake/base)
    install(FILES ${{PROJECT_BINARY_DIR}}/base.h DESTINATION include)
"""
APP = """
    cmake_minimum_required(VERSION 3.25)
    project(app CXX {language})
    find_package(base REQUIRED)
    add_executable(app main.cpp other.cu)
    set_source_files_properties(other.cu PROPERTIES LANGUAGE {language})
    target_link_libraries(app base)
    add_custom_command(TARGET app POST_BUILD COMMAND app || true)
    install(TARGETS app)
"""
RECIPE = """
    from conan import ConanFile
    from conan.tools.cmake import CMake, cmake_layout

    class Recipe(ConanFile):
        name, version = "shardable", "1.0"
        settings = "os", "arch", "compiler", "build_type"
        exports_sources = "CMakeLists.txt", "*.cu"
        generators = "CMakeToolchain"

        def layout(self):
            cmake_layout(self)

        def build(self):
            cmake = CMake(self)
            cmake.configure()
            cmake.build()

        def package(self):
            CMake(self).install()
"""
SBATCH = """
    #!/bin/sh
    cp "$1" "$(dirname "$0")/submitted"
    touch queued
    (
      for task in 0 2; do
        SLURM_JOB_ID=1$task SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task bash bin/submitted
      done
      rm queued
    ) >/dev/null 2>&1 &
    echo Submitted batch job 7
"""
SQUEUE = "#!/bin/sh\nif [ -f queued ]; then echo 7; fi"


def write_project(repo, backend):
    language, seed = "CUDA" if "cuda" in backend else "HIP", int.from_bytes(os.urandom(3))
    repo.write(
        {
            "gpuyard.toml": CONFIG.format(backend=backend, archs=ARCHS[backend]),
            "base/CMakeLists.txt": BASE.format(language=language),
            "base/generate.cpp": '#include <cstdio>\nint main() { puts("int host();"); }',
            "base/host.cpp": f'#include "base.h"\nint host() {{ return 22; }} // {seed}',
            "base/kernel.cu": KERNEL.format(name="kernel", seed=seed),
            "app/CMakeLists.txt": APP.format(language=language),
            "app/other.cu": KERNEL.format(name="other", seed=seed),
            "app/main.cpp": f"#include <base.h>\nint other_answer(); // {seed}\n"
            "int main() { return host() + other_answer(); }",
        }
    )
    return seed


def shards(cli, backend, total):
    """Run every shard, and return how many slices each compiled."""
    runs = [cli("build", backend, f"--shard={n + 1}/{total}", "--json") for n in range(total)]
    assert not [run.stderr for run in runs if "warning" in run.stderr]
    return [run.json["cells"][0]["cache"]["slice_misses"] for run in runs]


@pytest.mark.sdk
@pytest.mark.parametrize("backend", ARCHS)
def test_after_its_shards_a_build_only_joins_and_links(repo, cli, backend):
    write_project(repo, backend)
    counts = shards(cli, backend, 3)
    assert counts == [3 + 1, 1, 1]  # the first builds all of base, which app needs
    assert not list(repo.root.glob("build/*-shard-*"))

    [cell] = cli("build", backend, "--json").json["cells"]
    cache = cell["cache"]
    assert (cache["slice_hits"], cache["slice_misses"]) == (3, 0)
    assert (cache["hits"], cache["misses"]) == (4, 1)  # the one is the join
    cli("run", backend, "--", Path(cell["prefix"], "bin/app"), code=42)


@pytest.mark.sdk
def test_a_recipe_is_sharded(repo, cli, home):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(s CUDA)\n"
    repo.write(
        {
            "gpuyard.toml": '[backend."cuda-13.2"]\narchs = ["80", "90"]\nneeds = ["shardable"]',
            "third_party/shardable/conanfile.py": RECIPE,
            "third_party/shardable/CMakeLists.txt": lists
            + "add_library(s SHARED s.cu)\ninstall(TARGETS s)",
            "third_party/shardable/s.cu": KERNEL.format(
                name="s", seed=int.from_bytes(os.urandom(3))
            ),
        }
    )
    assert shards(cli, "cuda-13.2", 2) == [1, 1]
    built = cli("build", "cuda-13.2", "--json")
    assert origins(built) == {"shardable": "built"}
    assert built.json["cells"][0]["cache"]["slice_misses"] == 0
    assert built.json["artifacts"][0]["archs"] == ["sm_80", "sm_90"]
    assert shards(cli, "cuda-13.2", 2) == [0, 0]


@pytest.mark.sdk
def test_a_shard_leaves_nothing_false_among_the_sources(repo, cli):
    lists = """
        cmake_minimum_required(VERSION 3.25)
        project(a C)
        set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR})
        add_executable(a a.c)
    """
    repo.write({"gpuyard.toml": "", "CMakeLists.txt": lists, "a.c": "int main() { return 3; }"})
    cli("build", "cpu")
    shards(cli, "cpu", 2)
    assert subprocess.call([repo.root / "a"]) == 3
    repo.write({"a.c": "not C"})
    assert "a.c" in cli("build", "cpu", "--shard=1/1", code=5).stderr


@pytest.mark.sdk
def test_slurm_runs_an_array_and_a_lost_shard_costs_only_time(repo, cli):
    write_project(repo, "cuda-13.2")
    config = (repo.root / "gpuyard.toml").read_text() + "[build]\nshards = 3"
    srun = '#!/bin/sh\nuntil [ -x "$1" ]; do shift; done\nexec "$@"'
    scripts = {"bin/sbatch": SBATCH, "bin/srun": srun, "bin/squeue": SQUEUE}
    repo.write({"gpuyard.toml": config, **scripts})
    for name in scripts:
        (repo.root / name).chmod(0o755)
    path = f"{repo.root}/bin:{os.environ['PATH']}"
    done = cli("build", "cuda-13.2", "--slurm", "--json", env={"PATH": path})
    assert "--array=0-2" in (repo.root / "bin/submitted").read_text()
    assert "shard 2/3 was lost" in done.stderr
    cache = done.json["cells"][0]["cache"]
    assert (cache["slice_hits"], cache["slice_misses"]) == (2, 1)


@pytest.mark.parametrize(
    "flags",
    [["--shard", text] for text in ("0/2", "3/2", "2", "1/999", "a/b")]
    + [["--shard=1/2", other] for other in ("--no-cache", "--slurm", "--target=a")],
)
def test_a_bad_shard_is_refused(cli, flags):
    assert "--shard" in cli("build", "cpu", *flags, code=2).stderr
