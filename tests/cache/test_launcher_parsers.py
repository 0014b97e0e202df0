from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.cache.launcher import depfile
from gpuyard.cache.launcher.command import UncacheableError, parse, read_response_file
from gpuyard.cache.launcher.main import understand

FILES = ["-MD", "-MT", "a.o", "-MF", "a.o.d", "-o", "a.o", "-c", "a.cpp"]
TARGET = "--offload-arch=gfx90a:xnack-"


def understood(line, files=FILES):
    return understand("cuda" if "nvcc" in line else "rocm", [*line.split(), *files], "/scratch")


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("g++ -O2 -flto -DMODE=native -I/x/native -fsanitize=address", False),
        ("/sdk/bin/nvcc --generate-code=arch=compute_90,code=[sm_90] -rdc=false -x cu", True),
        ("nvcc -arch=sm_90 -ccbin=/usr/bin/g++ -cudart shared -Xcompiler=-fPIC", True),
        (f"clang++ {TARGET} -x hip", True),
        ("hipcc --amdgpu-target=gfx1030", True),
    ],
)
def test_cmakes_lines_are_understood(line, device):
    command, claimed = understood(line)
    assert (claimed, command.argv()) == (device, [*line.split(), *FILES])


@pytest.mark.parametrize(
    "line",
    [
        "g++ @flags.rsp",
        "g++ -march=native",
        "g++ -E",
        "g++ -DBUILT=__DATE__",
        "g++ -Wa,-alh=listing",
        "nvcc --threads many",
        "g++ -o twice",
        "g++ -Winvalid-pch -include pch.hxx",
        "nvcc -Xcompiler=-fPIC,--coverage",
        "nvcc --options-file includes.rsp",
        "nvcc -arch=native",
        "nvcc -Xcompiler -flto",
        "nvcc --keep",
        "g++ -ob.o",
        "g++ b.cpp",
        "hipcc",
        f"hipcc {TARGET} -fgpu-rdc",
        f"hipcc {TARGET} -foffload-lto",
        f"hipcc {TARGET} -fembed-bitcode",
        f"hipcc {TARGET} -fstack-usage",
        f"hipcc {TARGET} -Xarch_gfx90a -O1",
        "clang++ -x hip --offload-arch=native",
    ],
)
def test_other_lines_are_declined(line):
    with pytest.raises(UncacheableError):
        understood(line)


def test_a_line_may_leave_out_the_depfile_and_the_output():
    command, _ = understood("g++ -c -include b.cpp src/a.cpp -O2", [])
    assert (command.source, command.output) == ("src/a.cpp", "a.o")
    assert command.flags == ["-include", "b.cpp", "-O2"]
    assert command.depfile.startswith("/scratch/")
    assert understood("g++ -MD -c a.cpp -o x/b.o", [])[0].depfile == "x/b.d"


def test_nvccs_long_spellings_are_understood():
    line = "nvcc --generate-dependencies-with-compile --dependency-output a.o.d -Ia,b -dc a.cu"
    command, _ = understood(f"{line} -o a.o --compiler-options '-fPIC'", [])
    assert command.flags == ["-I", "a", "-I", "b", "-rdc=true", "-Xcompiler='-fPIC'"]
    assert (command.source, command.depfile, command.target) == ("a.cu", "a.o.d", "a.o")


@pytest.mark.parametrize("flag", ["--threads 0", "--threads=4", "-t2", "-t 2", "-MMD"])
def test_flags_that_change_no_object_are_not_in_the_key(flag):
    assert understood(f"nvcc -O2 {flag}")[0].flags == ["-O2"]


def test_hipccs_targets_from_the_environment_are_spelled_out(monkeypatch):
    monkeypatch.setenv("HCC_AMDGPU_TARGET", "gfx908,gfx1030")
    assert understood("hipcc")[0].flags == ["--offload-arch=gfx908", "--offload-arch=gfx1030"]
    assert understood(f"hipcc {TARGET}")[0].flags == [TARGET]


@given(st.lists(st.text('ab -="\t', min_size=1)), st.sampled_from([" ", "\r\n"]))
def test_a_response_file_reads_back_as_written(tmp_path_factory, words, separator):
    path = tmp_path_factory.getbasetemp() / "a.rsp"
    path.write_text(separator.join('"' + word.replace('"', '\\"') + '"' for word in words))
    assert read_response_file(path) == words


def test_flags_that_come_through_the_environment_are_declined(monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DFAST")
    with pytest.raises(UncacheableError, match="NVCC_APPEND_FLAGS"):
        understood("nvcc")


@given(st.lists(st.sampled_from([*FILES, TARGET, "", "-"]) | st.text(), max_size=4), st.booleans())
def test_a_line_that_is_understood_loses_no_word(extra, in_front):
    line = ["c++", *(extra + FILES if in_front else FILES + extra)]
    with suppress(UncacheableError):
        assert set(parse(line, "/scratch").argv()) == set(line)


NAMES = st.text("ab/.é #$:-", min_size=1).filter(lambda name: ": " not in f"{name} ")


@given(NAMES, st.lists(NAMES, unique=True))
def test_a_depfile_reads_back_as_written(tmp_path_factory, target, names):
    path = tmp_path_factory.getbasetemp() / "a.d"
    depfile.write(path, target, names)
    assert depfile.read(path) == names


def test_depfiles_of_nvcc_and_with_phony_rules_are_read():
    text = "k.o : k.cu \\\n    my\\ dir/a.h \\\n    k.cu\n\nmy\\ dir/a.h:\n"
    assert depfile.parse(text) == ["k.cu", "my dir/a.h"]
