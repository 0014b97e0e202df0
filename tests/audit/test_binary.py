import platform
import re
import subprocess

import pytest
from support import binaries as make

from gpuyard.audit.binary import is_binary, read_binary
from gpuyard.audit.coverage import judge_binaries
from gpuyard.elf.reader import read_linkage
from gpuyard.model.archs import parse_arch
from gpuyard.model.versions import parse_version


def names(binary):
    return " ".join(map(str, binary.archs))


def judge(binary, gpu):
    return judge_binaries([binary], parse_arch(gpu), "580")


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


def test_a_gpu_that_only_some_fat_binaries_serve_runs_it_partly(read):
    both = make.fatbin("sm_80", "sm_90")
    binary = read(make.library(both, both, make.fatbin("sm_90a")))
    assert judge(binary, "90").reason == "its sm_90 runs on sm_90; its sm_90a runs on sm_90"
    assert (judge(binary, "86").verdict, judge(binary, "86").runs) == ("partly", False)
    assert "only 2 of its 3 fat binaries" in judge(binary, "86").reason
    assert judge(binary, "100").verdict == "no"


def test_the_source_that_asks_most_of_the_driver_decides(read):
    binary = read(make.library(make.fatbin("sm_90"), make.fatbin("compute_80", language=(9, 2))))
    assert judge(binary, "90").verdict == "partly"
    assert "595 or later" in judge_binaries([binary], parse_arch("90"), None).reason


@pytest.mark.parametrize(("codec", "verdict"), [(None, "runs"), ("lz4", "runs"), ("zstd", "no")])
def test_zstd_needs_driver_550(read, codec, verdict):
    binaries, gpu = [read(make.library(make.fatbin("sm_80", codec=codec)))], parse_arch("80")
    old = judge_binaries(binaries, gpu, "535.183")
    assert (old.verdict, "without --compress-mode" in old.reason) == (verdict, verdict == "no")
    assert judge_binaries(binaries, gpu, "550.54").runs


def test_another_vendors_code_counts_only_if_there_is_no_other(read):
    hip = make.elf([(".hip_fatbin", make.bundle("gfx942"))])
    both = read(make.static_archive(make.library(make.fatbin("sm_90")), hip, UNREADABLE[".kpack"]))
    assert [judge(both, gpu).verdict for gpu in ("90", "80", "gfx942")] == ["runs", "no", "unknown"]
    assert judge(read(hip), "90").verdict == "no"


@pytest.mark.parametrize(
    "data",
    [make.fatbin("sm_80"), make.cubin(80), b".version 8.8\n.target sm_100\n.address_size 64\n\0"],
    ids=["fatbin", "cubin", "ptx"],
)
@pytest.mark.parametrize("section", [".rodata", ".text", ".kernels"])
def test_code_kept_as_data_counts_beside_other_code(read, data, section):
    fitting = make.fatbin("sm_90")
    binary = read(make.elf([(".nv_fatbin", fitting), (section, fitting + data + fitting)]))
    assert "only 3 of its 4" in judge(binary, "90").reason


def test_a_fat_binary_without_kernels_is_listed_but_has_no_say(read):
    empty = make.fatbin("sm_75", code=False)
    binary = read(make.library(empty, make.fatbin("sm_90")))
    assert names(binary) == "sm_75 sm_90"
    assert not judge(binary, "75").runs
    assert judge(binary, "90").reason == "its sm_90 runs on sm_90"
    assert judge(read(make.library(empty)), "90").verdict == "no device code"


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


def test_spirv_runs_on_any_amd_gpu(read):
    binary = read(make.bundle("gfx90a", "amdgcnspirv"))
    assert judge(binary, "gfx90a").reason == "its gfx90a runs on gfx90a"
    assert judge(binary, "gfx1201").runs
    assert "ROCm 6.4" in judge(binary, "gfx1201").reason
    assert judge(read(make.bundle("amdgcnspirv")), "gfx942").runs


_ODD_KIND = make.fatbin("sm_90")[:16] + b"\x40" + make.fatbin("sm_90")[17:]
UNREADABLE = {
    ".kpack": make.elf([(".hip_fatbin", None), (".rocm_kpack_ref", b"x")]),
    ".hip_fatbin section": make.elf([(".hip_fatbin", None)]),
    ".nv_fatbin section": make.elf([(".nv_fatbin", None)]),
    "unknown kind 64": make.library(make.fatbin("sm_90"), _ODD_KIND),
    "sycl-spir64": make.elf([("__CLANG_OFFLOAD_BUNDLE__sycl-spir64", b"x")]),
    "OpenMP": make.elf([(".gnu.offload_funcs", b"x")]),
    "LLVM's offloading": make.elf([(".llvm.offloading", b"x")]),
    "-flto": make.static_archive(b"BC\xc0\xde __hipRegisterFatBinary"),
    "inside the archive": make.static_archive(make.static_archive()),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_code_that_cannot_be_read_is_unknown(read, cause):
    binary = read(UNREADABLE[cause])
    assert binary.has_device_code
    [vendor] = binary.unreadable.values()
    for gpu in ("90", "gfx942"):
        is_own = vendor in ("", parse_arch(gpu).vendor)
        assert judge(binary, gpu).verdict == ("unknown" if is_own else "no")
        assert not is_own or cause in judge(binary, gpu).reason


def test_host_code_compiled_with_lto_is_only_host_code(read):
    assert not read(make.static_archive(b"BC\xc0\xde main")).has_device_code


@pytest.mark.parametrize(
    ("data", "fits", "other"),
    [
        (make.bundle("gfx90a"), "gfx90a", "gfx942"),
        (make.compressed_bundle(make.bundle("gfx90a"), 3), "gfx90a", "gfx942"),
        (make.elf(machine=224, abi=2, flags=0x3F), "gfx90a", "gfx942"),
        (make.cubin(90), "90", "80"),
        (b".version 8.8\n.target sm_90\n.address_size 64\n\0", "90", "80"),
    ],
    ids=["bundle", "compressed", "code-object", "cubin", "ptx"],
)
def test_every_form_of_code_is_found_in_data(read, data, fits, other):
    binary = read(make.elf([(".rodata", b"__CLANG_OFFLOAD_BUNDLE__\0\x7fELF\2\1\1" + data)]))
    assert (judge(binary, fits).runs, judge(binary, other).runs) == (True, False)


@pytest.mark.parametrize(
    ("number", "name"),
    [
        (0x50, "gfx1310"),
        (0x5A, "gfx1251"),
        (0x5D, "gfx1170"),
        (0x62, "gfx11-7-generic"),
        (0xEB, "gfx1250-strict"),
    ],
)
def test_a_code_object_names_its_processor_as_a_bundle_does(read, number, name):
    assert read(make.elf(machine=224, abi=4, flags=number)).archs == read(make.bundle(name)).archs


@pytest.mark.slow
def test_floors_are_the_newest_versions_that_readelf_lists(tmp_path):
    source = "#include <string>\nint main(int, char** v) { return std::stoi(v[0]); }"
    path = tmp_path / "program"
    subprocess.run(["c++", "-xc++", "-", "-o", path], input=source.encode(), check=True)
    listed = subprocess.check_output(["readelf", "--version-info", path], text=True)
    needs = re.findall(r"Name: ([A-Z]+)_([0-9.]+) ", listed)
    floors = dict(sorted((name, parse_version(version)) for name, version in needs))
    assert floors.keys() >= {"GLIBC", "GLIBCXX", "CXXABI"}
    linkage = read_linkage(path)
    assert (linkage.floors, linkage.machine) == (floors, platform.machine())
    assert read_binary(path).floors == floors
    assert read_linkage(tmp_path) is None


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
