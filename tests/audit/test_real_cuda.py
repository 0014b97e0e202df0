"""What nvcc and NVIDIA really write, held against cuobjdump."""

import os
import re
from pathlib import Path

import pytest
from support.projects import library

from gpuyard.audit.binary import read_binary
from gpuyard.audit.coverage import judge_binaries
from gpuyard.model.archs import parse_arch
from gpuyard.model.catalog import Catalog
from gpuyard.model.versions import parse_version
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store

pytestmark = pytest.mark.sdk

BACKEND = os.environ.get("AUDIT_TEST_CUDA", "cuda-13.2")
KERNEL = "__global__ void fill(float* p) { p[threadIdx.x] = 1; }\nint main() {}\n"


def fetch_file(home, component, pattern):
    request = PrefixRequest(Catalog().resolve("cuda", "13.2", components=[component]))
    return next(Store(home).fetch([request])[0].rglob(pattern))


@pytest.fixture
def cuobjdump(home, run):
    """The architectures it finds. Its short listing would hide the f of sm_100f."""
    tool = fetch_file(home, "cuobjdump", "bin/cuobjdump")

    def archs(path):
        found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", run(tool, path))
        return {("sm_" if kind == "elf" else "compute_") + number for kind, number in found}

    return archs


@pytest.fixture
def nvcc(toolchain_of, run, tmp_path):
    toolchain = toolchain_of(BACKEND)
    (tmp_path / "k.cu").write_text(KERNEL)

    def build(output, archs, *args):
        codes = [f"-gencode=arch=compute_{a.split('_')[1]},code={a}" for a in archs.split()]
        host = f"-ccbin={toolchain.compilers['CXX']}"
        run(toolchain.compilers["CUDA"], host, *codes, *args, "-o", output, env=toolchain.env)
        return read_binary(tmp_path / output)

    return build


def names(binary):
    return " ".join(map(str, binary.archs))


def judge(binary, gpu):
    return judge_binaries([binary], parse_arch(gpu), "13.2")


@pytest.mark.parametrize(
    ("mode", "archs"),
    [
        ("none", "sm_90 compute_90"),
        ("speed", "sm_80 compute_80 sm_120f"),
        ("size", "sm_90 sm_90a compute_90a sm_100a sm_100f compute_100f"),
    ],
)
def test_every_kind_of_image_is_told_apart_however_compressed(nvcc, cuobjdump, mode, archs):
    flags = [f"--compress-mode={mode}"] + ([] if mode == "none" else ["-Xfatbin=-compress-all"])
    binary = nvcc("k.fatbin", archs, "-fatbin", *flags, "k.cu")
    assert names(binary) == archs
    assert cuobjdump(binary.path) == set(archs.split())
    assert {image.toolkit for image in binary.images} == {parse_version(BACKEND)}


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100f"])
def test_a_bare_cubin_keeps_its_suffix(nvcc, arch):
    (image,) = nvcc("k.cubin", arch, "-cubin", "k.cu").images
    assert (str(image.arch), image.toolkit) == (arch, parse_version(BACKEND))


def test_the_link_adds_an_architecture_on_which_nothing_runs(nvcc, cuobjdump, run, tmp_path):
    assert names(nvcc("k.o", "compute_90", "-c", "k.cu")) == "compute_90"
    run("ar", "rc", "libk.a", "k.o")
    assert names(read_binary(tmp_path / "libk.a")) == "compute_90"
    program = nvcc("k", "sm_80", "k.o")
    assert set(names(program).split()) == cuobjdump(program.path) == {"sm_80", "compute_90"}
    assert not judge(program, "80").runs
    assert judge(program, "120").reason == "the driver compiles its compute_90 PTX for sm_120"


def test_the_device_runtime_lends_an_rdc_program_no_architectures(nvcc, cuobjdump, tmp_path):
    (tmp_path / "k.cu").write_text(KERNEL + "__global__ void outer() { fill<<<1, 1>>>(0); }")
    archs = "sm_90 compute_90"
    relocatable = nvcc("k.o", archs, "-dc", "k.cu")
    assert set(names(relocatable).split()) == cuobjdump(relocatable.path) == set(archs.split())
    program = nvcc("k", archs, "-rdc=true", "k.o")
    assert names(program) == archs
    assert not judge(program, "80").runs
    assert judge(program, "120").reason == "the driver compiles its compute_90 PTX for sm_120"


@pytest.mark.parametrize(("flag", "verdict"), [("-c", "partly"), ("-dc", "no")])
def test_rdc_ptx_does_not_stand_in_for_another_source(nvcc, tmp_path, flag, verdict):
    (tmp_path / "other.cu").write_text("__global__ void other(int* p) { *p = 2; }")
    nvcc("k.o", "sm_80 compute_80", "-dc", "k.cu")
    nvcc("other.o", "sm_80", flag, "other.cu")
    program = nvcc("k", "sm_80", "k.o", "other.o")
    assert [judge(program, gpu).verdict for gpu in ("80", "90")] == ["runs", verdict]
    # As lld leaves it: the addresses of the fat binaries stand only in their relocations.
    wrapper = rb"(?s)(\xb1CbF\x02\0\0\0).{8}"
    program.path.write_bytes(re.sub(wrapper, rb"\1" + bytes(8), program.path.read_bytes()))
    assert judge(read_binary(program.path), "90").verdict == verdict


def test_lto_ir_is_not_machine_code(nvcc):
    binary = nvcc("k.fatbin", "lto_90", "-fatbin", "-rdc=true", "k.cu")
    assert (binary.archs, binary.intermediate) == ((), ("lto_90",))


RESOURCES = """
__device__ __noinline__ float pick(int n) {
  float a[50]; for (int i = 0; i < n; ++i) a[i] = i; return a[n / 2];
}
__global__ void spills(float* p, int n) { *p = pick(n); }
template <int N> __global__ void tile(float* p) {
  __shared__ float s[N]; s[threadIdx.x] = *p; __syncthreads(); *p = s[N - threadIdx.x];
}
template __global__ void tile<300>(float*);
__device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
extern "C" __global__ void recurses(int* p) { *p = fib(*p); }
"""


def cuobjdump_resources(home, run, path):
    listed = run(fetch_file(home, "cuobjdump", "bin/cuobjdump"), "-res-usage", path)
    # Only a kernel has a bank of constants for its parameters.
    kernel = r"Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+) .*CONSTANT\[0\]"
    return {
        (name, f"sm_{part.split()[0]}", *(int(n) if n.isdigit() else None for n in numbers))
        for part in listed.split("arch = sm_")[1:]
        for name, *numbers in re.findall(kernel, part)
    }


def resources(binary):
    kernels = read_binary(binary, kernels=True).kernels
    return {(k.name, str(k.arch), k.registers, k.stack_bytes, k.shared_bytes) for k in kernels}


@pytest.mark.parametrize(
    ("archs", "flags"),
    [("sm_80 sm_100 compute_100", ["-Xfatbin=-compress-all"]), ("sm_90a", ["-rdc=true"])],
)
def test_kernel_resources_match_cuobjdump(nvcc, home, run, tmp_path, archs, flags):
    (tmp_path / "k.cu").write_text(KERNEL + RESOURCES)
    path = nvcc("k", archs, *flags, "k.cu").path
    found = resources(path)
    assert found == cuobjdump_resources(home, run, path)
    assert len(found) == 4 * archs.count("sm_")
    assert all(stack >= 200 for name, _, _, stack, _ in found if "spills" in name)
    assert all(shared >= 1200 for name, *_, shared in found if "tile" in name)


def test_the_report_lists_kernels(repo, cli):
    source = (
        "__global__ void spills(float* p, int n) { volatile float a[50]; a[n] = 1; *p = a[2]; }"
    )
    repo.write({"gpuyard.toml": "[package.a]", **library("a", language="CUDA", source=source)})
    [artifact] = cli("build", BACKEND, "--archs=90", "--json").json["artifacts"]
    [kernel] = cli("audit", artifact["path"], "--kernels", "--json").json["kernels"]
    assert kernel["stack_bytes"] >= 200
    report = cli("report", "--json").json
    [cell] = (cell for cell in report["cells"] if cell["built"])
    assert cell["packages"]["a"]["binaries"][0]["kernels"] == [kernel]
    page = Path(report["path"]).read_text()
    assert kernel["name"] in page and "1 with a stack" in page


def test_code_sizes_match_readelf(nvcc, run, tmp_path):
    (tmp_path / "k.cu").write_text(RESOURCES)
    path = nvcc("k.cubin", "sm_90", "-cubin", "k.cu").path
    rows = re.findall(r"\] \.text\.(\S+) +PROGBITS +\w+ \w+ (\w+)", run("readelf", "-SW", path))
    kernels = read_binary(path, kernels=True).kernels
    assert {k.name: k.code_bytes for k in kernels} == {name: int(size, 16) for name, size in rows}


def test_against_fails_on_a_spill_and_not_on_a_moved_source(nvcc, cli, tmp_path):
    source = """
        namespace { __global__ void k(float* p, int n) { BODY } }
        void launch() { k<<<1, 1>>>(0, 0); }
    """
    bodies = {
        "old": "*p = n;",
        "new": "*p = n + p[n];",
        "spilt": "float a[50]; for (int i = 0; i < n; ++i) a[i] = i; *p = a[n / 2];",
    }
    for name, body in bodies.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.cu").write_text(source.replace("BODY", body))
        nvcc(f"{name}/k.fatbin", "sm_90", "-fatbin", f"{name}/k.cu")
    against = ("--against", tmp_path / "old")
    changes = cli("audit", tmp_path / "new", *against, "--json").json["changes"]
    assert {change["what"] for change in changes} <= {"registers", "code_bytes"}
    shown = cli("audit", tmp_path / "spilt", *against, "--kernels", code=1).stdout
    assert re.search(r"LOSS  k.fatbin sm_90 _Z\w+: stack bytes 0 -> 2\d\d", shown)
    assert re.search(r"sm_90 +\d+ +2\d\d +0 +\d+ +_Z", shown)


def test_against_matches_the_local_kernels_of_relocatable_code(nvcc, cli, tmp_path):
    source = """
        static __global__ void a(int* p) { *p = 1; }
        namespace v1 { namespace { __global__ void b(int* p) { *p = 2; } } }
        void launch() { a<<<1, 1>>>(0); v1::b<<<1, 1>>>(0); }
    """
    names = []
    for folder, start in {"old": "", "new": "void first() {}"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "k.cu").write_text(start + source)
        path = nvcc(f"{folder}/k.cubin", "sm_90", "-cubin", "-rdc=true", f"{folder}/k.cu").path
        names += [kernel.name for kernel in read_binary(path, kernels=True).kernels]
    assert len(set(names)) == 4
    assert not cli("audit", tmp_path / "new", "--against", tmp_path / "old", "--json").json[
        "changes"
    ]


def test_a_ptx_file_is_device_code(nvcc):
    binary = nvcc("k.ptx", "compute_90", "-ptx", "k.cu")
    assert [(str(i.arch), i.toolkit) for i in binary.images] == [("compute_90", (13, 2))]


def test_device_code_in_a_gcc_lto_object_is_not_taken_for_none(nvcc):
    assert not judge(nvcc("k.o", "sm_90", "-c", "-Xcompiler=-flto", "k.cu"), "80").runs


@pytest.mark.parametrize("library", ["cufft", "curand", "cusolver"])
def test_nvidias_libraries_match_cuobjdump_and_run(home, run, library):
    path = fetch_file(home, library, f"lib{library}.so.*")
    tool = fetch_file(home, "cuobjdump", "bin/cuobjdump")
    listed = re.findall(r"sm_(\w+)\.(cubin|ptx)", run(tool, "-lelf", "-lptx", path))
    binary = read_binary(path, embedded=True)
    assert {str(arch).removesuffix("f") for arch in binary.archs} == {
        ("sm_" if kind == "cubin" else "compute_") + number.removesuffix("f")
        for number, kind in listed
    }
    assert judge(binary, "60").verdict == "no"
    assert {judge(binary, gpu).verdict for gpu in ["80", "90", "120"]} <= {"runs", "partly"}
