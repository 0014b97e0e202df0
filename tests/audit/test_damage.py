import os
import struct
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import binaries as make

from gpuyard.audit.binary import read_binary
from gpuyard.audit.contents import read_contents
from gpuyard.audit.coverage import judge_binaries
from gpuyard.errors import AuditError
from gpuyard.model.archs import parse_arch

LIBRARY = make.library(
    make.fatbin("sm_80", "compute_80", codec="lz4"), make.fatbin("sm_90a", codec="zstd")
)
BUNDLE = make.bundle("gfx90a:xnack-", "gfx1030")
SAMPLES = {
    "library": LIBRARY,
    "rdc": make.elf([("__nv_relfatbin", make.fatbin("sm_90", "compute_90"))]),
    "data": make.elf([(".rodata", make.fatbin("sm_90", codec="zstd"))]),
    "archive": make.static_archive(LIBRARY),
    "fatbin": make.fatbin("sm_90", "lto_90"),
    "cubin": make.cubin(90),
    "code-object": make.elf(machine=224, abi=2, flags=0x63F),
    "bundle": BUNDLE,
    "ccob1-zlib": make.compressed_bundle(BUNDLE, 1, "zlib"),
    "ccob1": make.compressed_bundle(BUNDLE, 1),
    "ccob2": make.compressed_bundle(BUNDLE, 2, "zlib"),
    "ccob3": make.compressed_bundle(BUNDLE, 3),
    "wheel": make.wheel({"pkg/libk.so": LIBRARY, "pkg/é.py": b"pass"}),
}
PATCHES = st.binary(min_size=1, max_size=4) | st.sampled_from([bytes(8), b"\xff" * 8, b"\xff" * 2])


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_cut_anywhere_is_refused(tmp_path, kind):
    whole, path = SAMPLES[kind], tmp_path / "cut"
    path.write_bytes(whole)
    assert read_contents(path).binaries[0].has_device_code
    # An archive's magic alone is an empty archive, and its last byte may be padding.
    valid = (8, len(LIBRARY) + 68) if kind == "archive" else ()
    for size in reversed(range(len(whole))):
        os.truncate(path, size)
        if size not in valid:
            with pytest.raises(AuditError, match="cut: "):
                read_contents(path)


@pytest.mark.parametrize("kind", SAMPLES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=st.lists(st.tuples(st.integers(0, 2000), PATCHES), min_size=1, max_size=4))
def test_any_damage_gives_a_result_or_an_audit_error(tmp_path, kind, changes):
    data, path = bytearray(SAMPLES[kind]), tmp_path / "damaged"
    for position, patch in changes:
        start = position % len(data)
        data[start : start + len(patch)] = patch
    path.write_bytes(data)
    try:
        binaries = read_contents(path, kernels=len(changes) % 2).binaries
    except AuditError as error:
        assert error.message.startswith(str(path))
        assert error.hint
    else:
        assert judge_binaries(binaries, parse_arch("90"), "580").reason
        assert all(image.size > 0 for binary in binaries for image in binary.images)


def patched(data, offset, layout, value):
    changed = bytearray(data)
    struct.pack_into(layout, changed, offset, value)
    return bytes(changed)


REFUSED = {
    "header is too short": patched(make.fatbin("sm_90"), 20, "<I", 0),
    "no architecture 4294967295": patched(make.fatbin("sm_90"), 44, "<I", 2**32 - 1),
    "more than 256 entries": patched(BUNDLE, 24, "<Q", 2**63),
    "more than 4096 images": make.fatbin(*["compute_90"] * 4100),
    "more than 32768 offload bundles": make.bundle() * 32769,
    "version 4": patched(SAMPLES["ccob3"], 4, "<H", 4),
    "unknown target": make.bundle("gfx90a:colour+"),
    "unknown AMD processor": make.elf(machine=224, flags=0xFE),
    "section table was removed": patched(LIBRARY, 40, "<Q", 0),
    "thin archive": b"!<thin>\n",
    "Debian package": make.static_archive(b"2.0\n").replace(b"0.o/         ", b"debian-binary"),
    "not a binary": b"MZ\x90\0",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(read, cause):
    with pytest.raises(AuditError, match=cause):
        read(REFUSED[cause])


def test_a_compression_bomb_is_refused_in_little_memory(read):
    bomb = make.compressed_bundle(make.bundle("gfx90a", code=bytes(32 << 20)), 1)
    tracemalloc.start()
    try:
        with pytest.raises(AuditError, match="expands more than"):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_cubin_that_claims_a_huge_size_is_listed_without_being_unpacked(read):
    (image,) = read(patched(make.fatbin("sm_90", codec="lz4"), 72, "<Q", 2**60)).images
    assert (str(image.arch), image.toolkit) == ("sm_90", None)


def test_a_folder_of_windows_binaries_is_refused_not_found_empty(tmp_path):
    (tmp_path / "kernels.DLL").write_bytes(b"MZ" + bytes(100))
    with pytest.raises(AuditError, match="Windows"):
        read_contents(tmp_path)
    (tmp_path / "libkernels.so").write_bytes(LIBRARY)
    assert [bool(b.unreadable) for b in read_contents(tmp_path).binaries] == [True, False]


def test_pipes_and_missing_files_are_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(AuditError, match="not a regular file"):
        read_contents(tmp_path / "pipe")
    with pytest.raises(AuditError, match="gone: No such file"):
        read_binary(tmp_path / "gone")
    assert list(read_contents(tmp_path).skipped) == [tmp_path / "pipe"]


def test_a_file_too_large_for_a_memory_cap_is_not_called_damaged(tmp_path):
    (path := tmp_path / "libhuge.so").write_bytes(Path(sys.executable).read_bytes()[:4096])
    os.truncate(path, 2 << 30)
    capped = ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh", sys.executable, "-m", "gpuyard"]
    done = subprocess.run([*capped, "audit", path], capture_output=True, text=True)
    assert (done.returncode, f"{path}: out of memory" in done.stderr) == (6, True)


def test_a_huge_tar_header_is_refused_unread(tmp_path):
    header = tarfile.TarInfo("pax")
    header.type, header.size = tarfile.XHDTYPE, 1200 << 20
    (path := tmp_path / "a.tar").write_bytes(header.tobuf(tarfile.USTAR_FORMAT))
    with pytest.raises(AuditError, match="the limit is"):
        read_contents(path)
