import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from support.caching import CUDA, ROCM, User, write_script

from gpuyard.cache.launcher import depfile

pytestmark = pytest.mark.sdk

FILES = {
    "a.cpp": '#include "f.h"\nint f() { return FACTOR; }\n',
    "include/f.h": "#ifndef FACTOR\n#define FACTOR 2\n#endif\n",
}
HIT, MISS = (1, 0), (0, 1)


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUYARD_CACHE_REMOTE", raising=False)
    return User(tmp_path / "first", FILES)


def test_another_cell_and_another_checkout_hit_and_get_their_own_depfile(user, tmp_path):
    first = user.compile("a.cpp")
    assert first.counts == MISS
    assert os.fsencode(tmp_path) not in first.object.read_bytes()
    assert user.compile("a.cpp", cell="other").counts == HIT

    other = User(tmp_path / "deeper" / "second", FILES)
    shutil.copytree(user.home / "compiler-cache", other.home / "compiler-cache")
    second = other.compile("a.cpp")
    assert second.counts == HIT
    assert second.object.read_bytes() == first.object.read_bytes()
    assert str(other.root / "include/f.h") in depfile.read(second.depfile)

    other.write({"include/f.h": "#define FACTOR 3\n"})
    assert other.compile("a.cpp").counts == MISS


def test_a_header_in_the_store_is_checked_in_this_users_store(user, tmp_path):
    other = User(tmp_path / "deeper" / "second", FILES)
    for who in (user, other):
        who.write({"a.cpp": "#include <sdk.h>\nint f() { return SDK; }\n"})
        (who.home / "sdk.h").write_text("#define SDK 1\n")
    user.compile("a.cpp", "-isystem", user.home)
    user.compile("a.cpp", "-isystem", f"{user.home}/.")
    shutil.copytree(user.home / "compiler-cache", other.home / "compiler-cache")
    assert other.compile("a.cpp", "-isystem", f"{other.home}/.").counts == HIT
    (other.home / "sdk.h").write_text("#define SDK 2\n")
    assert other.compile("a.cpp", "-isystem", f"{other.home}/.").counts == MISS


@pytest.mark.parametrize("flag", ["-O2", "-DFACTOR=5", "-fPIC", "-std=c++20"])
def test_a_changed_flag_or_macro_misses(user, flag):
    user.compile("a.cpp")
    assert user.compile("a.cpp", flag).counts == MISS


def test_a_path_in_a_macro_reaches_the_object_and_the_key(user):
    user.write({"a.cpp": "const char *data = DATA;\n"})
    for cell in ("one", "two"):
        path = user.folder(cell) / "data"
        result = user.compile("a.cpp", f'-DDATA="{path}"', cell=cell)
        assert os.fsencode(path) in result.object.read_bytes()


@pytest.mark.parametrize("change", ['ln "$header" "$header.link"', 'echo // >> "$header"'])
def test_a_header_that_changes_meanwhile_costs_only_the_entry(user, tmp_path, change):
    header, runs = user.root / "include/f.h", tmp_path / "runs"
    once = f'[ -e "{runs}" ] || {{ sleep 0.3; header="{header}"; {change}; }}'
    script = f'g++ "$@" || exit\ncase "$*" in *-MD*) {once}; echo >> "{runs}"; esac'
    compiler = write_script(tmp_path / "g++", script)
    first = user.compile("a.cpp", compiler=compiler)
    assert (first.counts, runs.read_text()) == (MISS, "\n")
    assert first.object.read_bytes().startswith(b"\x7fELF")
    assert str(header) in depfile.read(first.depfile)
    assert user.compile("a.cpp", compiler=compiler).counts == MISS


def test_a_link_to_a_header_of_the_store_does_not_cost_the_entry(user, tmp_path):
    """Another process that assembles a prefix makes such links, which change the file's ctime."""
    header, runs = user.home / "prefixes/sdk/sdk.h", tmp_path / "runs"
    write_script(header, "").write_text("int sdk;\n")
    link = f'sleep 0.3; ln "{header}" "{tmp_path}/link"'
    compiler = write_script(
        tmp_path / "g++", f'g++ "$@" || exit\ncase "$*" in *-MD*) {link}; echo >> "{runs}"; esac'
    )
    counts = [user.compile("a.cpp", "-include", header, compiler=compiler).counts for _ in range(2)]
    assert (counts, runs.read_text()) == ([MISS, HIT], "\n")


def test_shipped_code_names_no_checkout_and_so_is_shared(user, tmp_path):
    other = User(tmp_path / "deeper" / "second", FILES)
    for who in (user, other):
        who.write({"a.cpp": "const char *name = __FILE__;\n"})
        who.toolchain = replace(who.toolchain, cell=replace(who.toolchain.cell, relocatable=True))
    assert b"\0../../../../a.cpp\0" in user.compile("a.cpp").object.read_bytes()
    shutil.copytree(user.home / "compiler-cache", other.home / "compiler-cache")
    assert other.compile("a.cpp").counts == HIT


@pytest.mark.parametrize("backend", ["cpu", CUDA, ROCM])
def test_shipped_code_has_the_same_file_names_without_the_cache(tmp_path, backend):
    source = "a.cpp" if backend == "cpu" else "a.cu"
    user = User(tmp_path / "it's (1)", {source: "const char *name = __FILE__;\n"}, backend)
    user.toolchain = replace(user.toolchain, cell=replace(user.toolchain.cell, relocatable=True))
    flags = ["-xhip", "--offload-arch=gfx1030"] * (backend == ROCM)
    for more, enabled in ([], False), (["-DWHEN=__TIME__"], True):
        compiled = user.compile(source, *flags, *more, enabled=enabled)
        code = compiled.object.read_bytes()
        assert f"../../../../{source}\0".encode() in code and bytes(user.root) not in code
        assert not enabled or compiled.stats.uncacheable


def test_a_changed_compiler_misses(user, tmp_path):
    compiler = write_script(tmp_path / "g++", 'exec g++ "$@"')
    assert user.compile("a.cpp", compiler=compiler).counts == MISS
    assert user.compile("a.cpp", compiler=compiler).counts == HIT
    write_script(compiler, 'exec g++ -DFACTOR=9 "$@"')
    assert user.compile("a.cpp", compiler=compiler).counts == MISS


def test_debug_info_names_this_checkouts_sources(user, tmp_path):
    user.compile("a.cpp", "-g")
    assert user.compile("a.cpp", "-g").counts == HIT
    elsewhere = user.compile("a.cpp", "-g", cell="other")
    assert os.fsencode(user.folder("other")) in elsewhere.object.read_bytes()
    other = User(tmp_path / "second", FILES)
    shutil.copytree(user.home / "compiler-cache", other.home / "compiler-cache")
    assert os.fsencode(other.root / "a.cpp") in other.compile("a.cpp", "-g").object.read_bytes()


def test_errors_and_cached_warnings_name_the_whole_path(user):
    user.write({"a.cpp": "#warning careful\n", "b.cpp": "int f() { return nothing; }\n"})
    for counts in (MISS, HIT):
        result = user.compile("a.cpp")
        assert result.counts == counts
        assert f"{user.root}/a.cpp:1:2: warning" in result.messages
    failed = user.compile("b.cpp", code=1)
    assert failed.messages.count(f"{user.root}/b.cpp:1:18: error") == 1
    assert not failed.warnings


@pytest.mark.parametrize(
    ("source", "appears"),
    [
        ('#include "f.h"', "f.h"),
        ("#include <f.h>", "include/f.h"),
        ("#include <sub/g.h>", "include/sub/g.h"),
        ('#include "sub/g.h"', "later/sub/f.h"),
        ("#include <limits.h>", "include/limits.h"),
        ("#if __has_include(<new.h>)\n#error found\n#endif", "later/new.h"),
        ('#define NEW "new.h"\n#if __has_include(NEW)\n#error found\n#endif', "new.h"),
    ],
)
def test_a_header_that_appears_is_never_missed(user, source, appears):
    (user.root / "include/f.h").unlink()
    user.write({"a.cpp": f"{source}\n", "later/f.h": "", "later/sub/g.h": '#include "f.h"\n'})
    flag = f"-I{user.root}/later"
    user.compile("a.cpp", flag)
    user.write({appears: "#error found\n"})
    assert "#error found" in user.compile("a.cpp", flag, code=1).messages
    (user.root / appears).unlink()
    assert user.compile("a.cpp", flag).counts == HIT


def test_both_sides_of_a_hiding_header_are_kept_and_one_that_hides_nothing_costs_nothing(user):
    flag = f"-I{user.root}/later"
    (user.root / "later").mkdir()
    before = user.compile("a.cpp", flag).object.read_bytes()
    user.write({"later/f.h": "#error never read\n", "include/other.h": ""})
    assert user.compile("a.cpp", flag).counts == HIT
    user.write({"f.h": "#define FACTOR 3\n"})
    for counts in (MISS, HIT):
        result = user.compile("a.cpp", flag)
        assert result.counts == counts
        assert result.object.read_bytes() != before


def test_what_the_cache_cannot_see_is_not_cached_and_the_report_says_why(user):
    user.write({"a.cpp": 'asm(".incbin \\"/bin/sh\\"");\n', "b.cpp": "auto t = __TIME__;\n"})
    assert "1 not cacheable (.incbin" in str(user.compile("a.cpp").stats)
    assert [user.compile("b.cpp").counts for _ in range(2)] == [MISS, MISS]
    user.write({"a.cpp": "auto t = WHEN;\n"})
    assert "(the time or the date in a flag)" in str(user.compile("a.cpp", "-DWHEN=__TIME__").stats)


def test_a_cached_warning_names_this_users_files_and_quotes_the_source_unchanged(user, tmp_path):
    other = User(tmp_path / "deeper" / "second", FILES)
    for who in (user, other):
        text = "#warning new // from ../../../../x\n"
        who.write({"a.cpp": "#include <sdk.h>\n#include <made.h>\n", "build/cell/made.h": text})
        (who.home / "sdk.h").write_text("#warning old\n")
        flags = [f"-I{who.home}/", f"-I{who.root}/build/cell"]
        cached = who.compile("a.cpp", *flags)
        assert cached.messages == who.compile("a.cpp", *flags, enabled=False).messages
        if who is user:
            shutil.copytree(user.home / "compiler-cache", other.home / "compiler-cache")
    assert cached.counts == HIT


def test_a_response_file_counts_by_its_content(user):
    def counts(text):
        user.write({"flags": text})
        return user.compile("a.cpp", f"@{user.root}/flags").counts

    assert [counts(f"-DFACTOR={n}") for n in (3, 4, 3)] == [MISS, MISS, HIT]


def test_the_users_own_ccache_settings_change_nothing(user):
    env = {"CCACHE_DISABLE": "1", "CCACHE_PREFIX": "false", "CCACHE_DIR": str(user.root / "x")}
    assert user.compile("a.cpp", env=env).counts == MISS
    assert user.compile("a.cpp", env={"LANG": "C"}).counts == HIT


def test_a_line_that_is_not_understood_reaches_the_compiler_untouched(user, tmp_path):
    compiler = write_script(tmp_path / "g++", 'printf "%s\\n" "$@"')
    result = user.compile("a.cpp", "--coverage", compiler=compiler)
    with user.cache(enabled=False) as off:
        line = user.command(off, "a.cpp", ["--coverage"])
    assert result.messages.splitlines() == [str(word) for word in line[1:]]
    assert (result.counts, result.stats.uncacheable) == ((0, 0), 1)


def test_outside_a_build_the_launcher_only_passes_on(user):
    with user.cache() as cache:
        line = user.command(cache, "a.cpp", [])
    subprocess.run(line, cwd=user.folder(), check=True)
    assert (user.folder() / "a.o").exists() and not any((user.home / "compiler-cache").iterdir())


def test_a_ccache_that_crashes_costs_a_warning_that_names_the_switch(user):
    write_script(user.tool("ccache"), "kill -SEGV $$")
    result = user.compile("a.cpp")
    assert result.object.exists()
    assert ["launcher" in text and "--no-cache" in text for text in result.warnings] == [True]


def test_a_gcc_before_8_compiles_without_the_cache_and_is_told_why(user):
    old = replace(user.toolchain.host, family="gcc", version=(7, 5, 0))
    user.toolchain = replace(user.toolchain, host=old)
    result = user.compile("a.cpp")
    assert result.object.exists() and result.stats is None
    assert ["GCC 8 or newer" in text and "host_compiler" in text for text in result.warnings] == [
        True
    ]


def test_damaged_entries_cost_a_warning_and_are_replaced(user):
    good = user.compile("a.cpp").object.read_bytes()
    for entry in (user.home / "compiler-cache").rglob("*"):
        if entry.is_file() and len(entry.name) > 25:
            data = entry.read_bytes()
            entry.write_bytes(data[:-20] + bytes(20))
    result = user.compile("a.cpp")
    assert (result.counts, result.object.read_bytes()) == (MISS, good)
    assert ["damaged" in text for text in result.warnings] == [True]
    healed = user.compile("a.cpp")
    assert (healed.counts, healed.warnings) == (HIT, [])


def test_storage_that_cannot_be_made_costs_a_warning(user):
    (user.home / "compiler-cache").write_text("in the way")
    result = user.compile("a.cpp")
    assert result.object.exists()
    assert ["without the compiler cache" in text for text in result.warnings] == [True]
