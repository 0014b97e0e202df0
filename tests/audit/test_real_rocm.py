"""What HIP's clang really writes, held against clang-offload-bundler."""

import os
import re

import pytest
from support import binaries as make

from gpuyard.audit.binary import read_binary
from gpuyard.model.catalog import Catalog
from gpuyard.store.request import PrefixRequest
from gpuyard.store.store import Store

pytestmark = pytest.mark.sdk

BACKEND = os.environ.get("AUDIT_TEST_ROCM", "rocm-5.7")
TARGETS = ["gfx90a:xnack+", "gfx90a:xnack-", "gfx942:sramecc+:xnack-", "gfx1030"]
# Without HIP's headers, which take seconds to compile for each target.
KERNEL = """
struct dim3 {};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
__attribute__((global)) void fill(float* p) { *p = 1; }
"""


@pytest.fixture
def toolchain(toolchain_of):
    return toolchain_of(BACKEND)


@pytest.fixture
def hip(toolchain, run, tmp_path):
    (tmp_path / "k.hip").write_text(KERNEL)

    def build(targets, *args, env=None):
        archs = [f"--offload-arch={target}" for target in targets]
        flags = ["-nogpuinc", "-nogpulib", "-c", "k.hip", *archs, *args]
        run(toolchain.compilers["HIP"], *flags, env={**toolchain.env, **(env or {})})

    return build


@pytest.fixture
def bundler(toolchain, run):
    tool = toolchain.compilers["HIP"].with_name("clang-offload-bundler")

    def targets(path):
        ids = run(tool, "--list", "--type=o", f"--input={path}", env=toolchain.env).split()
        return {name[name.index("gfx") :] for name in ids if not name.startswith("host")}

    return targets


def names(path):
    return [str(arch) for arch in read_binary(path).archs]


@pytest.mark.parametrize("mode", ["--offload-device-only", "-fgpu-rdc"])
def test_bundles_match_the_bundler(hip, bundler, tmp_path, mode):
    hip(TARGETS, mode, "-o", "k.out")
    assert names(tmp_path / "k.out") == TARGETS
    assert bundler("k.out") == set(TARGETS)


def test_a_host_object_holds_every_target(hip, tmp_path):
    hip(TARGETS, "-o", "k.o")
    assert names(tmp_path / "k.o") == TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_a_bare_code_object_names_its_features(hip, tmp_path, target):
    hip([target], "--offload-device-only", "--no-gpu-bundle-output", "-o", "k.hsaco")
    assert names(tmp_path / "k.hsaco") == [target]


@pytest.fixture
def readelf(home):
    request = PrefixRequest(Catalog().resolve("clang", "22", components=["llvm-tools"]))
    return Store(home).fetch([request])[0] / "bin/llvm-readelf"


RESOURCES = """
__attribute__((global)) void spills(float* p, int n) {
  volatile float a[500]; a[n] = n; *p = a[n / 2];
}
__attribute__((global)) void tile(float* p, int n) {
  __attribute__((shared)) volatile float s[300]; s[n] = *p; *p = s[n / 2];
}
"""
NOTE = (
    r"(?s)group_segment_fixed_size: (\d+).*?\.name: +(\S+)\s+"
    r"\.private_segment_fixed_size: (\d+).*?\.vgpr_count: +(\d+)"
)


@pytest.mark.parametrize("target", ["gfx90a", "gfx1030"])
def test_kernel_resources_match_llvm_readelf(hip, readelf, run, tmp_path, target):
    (tmp_path / "k.hip").write_text(KERNEL + RESOURCES)
    hip([target], "-O2", "--offload-device-only", "--no-gpu-bundle-output", "-o", "k.hsaco")
    listed = run(readelf, "--notes", "--dyn-syms", "k.hsaco")
    sizes = {name: int(size) for size, name in re.findall(r"(\d+) FUNC .* (\S+)", listed)}
    expected = {
        (name, int(registers), int(stack), int(shared), sizes[name])
        for shared, name, stack, registers in re.findall(NOTE, listed)
    }
    uses = {(stack >= 2000, shared) for _, _, stack, shared, _ in expected}
    assert uses == {(False, 0), (False, 1200), (True, 0)}

    hip([target], "-O2", "-o", "k.o")
    hip([target], "-O2", "--offload-device-only", "-o", "k.bundle")
    packed = make.compressed_bundle((tmp_path / "k.bundle").read_bytes(), 3)
    (tmp_path / "k.packed").write_bytes(packed)
    for file in ("k.hsaco", "k.o", "k.packed"):
        assert expected == {
            (k.name, k.registers, k.stack_bytes, k.shared_bytes, k.code_bytes)
            for k in read_binary(tmp_path / file, kernels=True).kernels
        }


needs_compression = pytest.mark.skipif(
    BACKEND == "rocm-5.7", reason="its clang cannot compress; set AUDIT_TEST_ROCM=rocm-6.4"
)


@needs_compression
@pytest.mark.parametrize("version", [2, 3])
def test_compressed_bundles_match_the_bundler(hip, bundler, tmp_path, version):
    env = {"COMPRESSED_BUNDLE_FORMAT_VERSION": str(version)}
    hip(TARGETS, "--offload-compress", "--offload-device-only", "-o", "k.out", env=env)
    hip(TARGETS, "--offload-compress", "-o", "k.o", env=env)
    assert (tmp_path / "k.out").read_bytes()[:5] == b"CCOB" + bytes([version])
    assert names(tmp_path / "k.out") == names(tmp_path / "k.o") == TARGETS
    assert bundler("k.out") == set(TARGETS)


@needs_compression
@pytest.mark.parametrize("codec", ["zlib", "zstd"])
def test_the_bundler_reads_our_imitation_of_version_1(bundler, tmp_path, codec):
    (tmp_path / "k.out").write_bytes(make.compressed_bundle(make.bundle(*TARGETS), 1, codec))
    assert bundler("k.out") == set(names(tmp_path / "k.out")) == set(TARGETS)
