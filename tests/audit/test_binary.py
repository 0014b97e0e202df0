import subprocess

import pytest
from support import binaries as make

from gpuyard.audit.binary import is_binary, read_binary
from gpuyard.audit.coverage import binary_verdict
from gpuyard.model.archs import parse_arch


def names(binary):
    return " ".join(map(str, binary.archs))


def judge(binary, gpu):
    return binary_verdict(binary, parse_arch(gpu), "580")


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_images_are_summed_for_each_architecture_and_toolkit(read, codec):
    one = make.fatbin("sm_100f", "compute_90", "sm_90a", "sm_90", codec=codec)
    binary = read(make.library(one, bytes(24), one))
    assert names(binary) == "sm_90 compute_90 sm_90a sm_100f"
    assert [image.toolkit for image in binary.images] == [(12, 9)] * 4
    assert sum(image.size for image in binary.images) == 2 * (len(one) - 16)


@pytest.mark.parametrize(
    ("language", "toolkit"),
    [((6, 5), (10, 2)), ((7, 8), (11, 8)), ((8, 7), (12, 8)), ((9, 2), (13, 2))],
)
def test_the_ptx_language_gives_the_toolkit(read, language, toolkit):
    assert read(make.fatbin("compute_75", language=language)).images[0].toolkit == toolkit


@pytest.mark.parametrize(("bits", "order"), [(32, "<"), (32, ">"), (64, ">")])
def test_any_host_is_read(read, bits, order):
    assert names(read(make.library(make.fatbin("sm_87"), bits=bits, order=order))) == "sm_87"


@pytest.mark.parametrize("codec", ["zlib", "zstd"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_compressed_and_plain_bundles_follow_each_other(read, version, codec):
    # The magic inside a code object must not be taken for the next bundle.
    plain = make.bundle("gfx90a:xnack-", "gfx942:sramecc+:xnack+", code=b"CCOB" * 50_000)
    packed = make.compressed_bundle(plain, version, codec)
    section = packed + bytes(-len(packed) % 4096) + make.bundle("gfx1030") + packed
    binary = read(make.elf([(".hip_fatbin", section)]))
    assert names(binary) == "gfx90a:xnack- gfx942:sramecc+:xnack+ gfx1030"
    assert [image.size for image in binary.images] == [len(packed) // 2 * 2] * 2 + [100]


def test_an_archive_is_the_sum_of_its_members(read):
    cuda = make.library(make.fatbin("sm_80"), kind=make.OBJECT)
    hip = make.elf([("__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa-gfx906", b"BC")])
    assert names(read(make.static_archive(b"odd", cuda, hip))) == "sm_80 gfx906"
    assert names(read(make.static_archive())) == ""


def test_a_gpu_that_only_some_fat_binaries_serve_gets_a_caveat(read):
    both = make.fatbin("sm_80", "sm_90")
    binary = read(make.library(both, both, make.fatbin("sm_90a")))
    assert judge(binary, "90").reason == "its sm_90 runs on sm_90"
    assert judge(binary, "86").runs
    assert "only 2 of its 3 fat binaries" in judge(binary, "86").reason
    assert not judge(binary, "100").runs


def test_a_fat_binary_without_kernels_is_listed_but_has_no_say(read):
    empty = make.fatbin("sm_75", code=False)
    binary = read(make.library(empty, make.fatbin("sm_90")))
    assert names(binary) == "sm_75 sm_90"
    assert not judge(binary, "75").runs
    assert judge(binary, "90").reason == "its sm_90 runs on sm_90"
    assert judge(read(make.library(empty)), "90").runs


def test_code_kept_as_data_is_listed_apart_and_judged(read):
    torn = make.fatbin("sm_75")[:20]
    binary = read(make.elf([(".data", b"abc" + make.fatbin("sm_90") + torn)]))
    assert (names(binary), [str(image.arch) for image in binary.embedded]) == ("", ["sm_90"])
    assert judge(binary, "90").runs
    assert "kept as data" in judge(binary, "90").reason
    assert not judge(binary, "80").runs


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (make.fatbin("lto_90a"), "lto_90a"),
        (make.bundle("amdgcnspirv"), "amdgcnspirv"),
        (make.elf([(".llvm.offloading", b"x")]), "llvm-offloading"),
    ],
    ids=["lto", "spirv", "new-driver"],
)
def test_intermediate_code_is_not_taken_for_none(read, data, name):
    binary = read(data)
    assert (binary.archs, binary.intermediate) == ((), (name,))
    assert not judge(binary, "90").runs


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
@pytest.mark.slow
def test_linkage_is_what_the_linker_was_told(tmp_path, tags):
    path = tmp_path / "libx.so"
    flags = f"-Wl,{tags},-soname,libx.so.1,-rpath,$ORIGIN:/opt/é x,--no-as-needed"
    subprocess.run(["c++", "-shared", "-xc++", "/dev/null", flags, "-lm", "-o", path], check=True)
    binary = read_binary(path)
    assert (binary.soname, binary.runpath) == ("libx.so.1", ("$ORIGIN", "/opt/é x"))
    assert "libm.so.6" in binary.needed
    assert binary.images == ()


def test_binaries_are_known_by_their_first_bytes(tmp_path):
    files = {"a.txt": make.elf(), "b": make.bundle(), "c.so": b"INPUT(-lc)", "d.a": b""}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert [name for name in [*files, ".", "gone"] if is_binary(tmp_path / name)] == ["a.txt", "b"]
