"""Compare cached objects with the plain compiler's, over real flags and awkward sources.

Each case runs as a miss, as a hit, and in a second checkout that has another store and the first
one's cache. TEST_CACHE_CASES=N adds N random cases for each compiler, drawn with TEST_CACHE_SEED.
"""

import io
import os
import random
import re
import shlex

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from support.caching import CUDA, ROCM, User

pytestmark = pytest.mark.sdk

# DEVICE marks device code, for the compilers that have any. Only those in HERE depend on a path.
ANYWHERE = {
    "arithmetic": "DEVICE int scale(int x) { return FACTOR * x; }",
    "raw string": 'const char *raw = R"(\n# 1 "jit\\kernels\\add.cu"\n# 2 "\\101"\n)";',
    "warning": "DEVICE void idle() { int unused; }",
    "unused name": "#define WHERE __FILE__",
    "file name": "const char *name = __FILE_NAME__;",
}
HERE = {
    "file": 'const char *data = __FILE__ ".data";',
    "file of a header": "const char *header = HEADER; const char *from() { return in_header(); }",
    "length of file": "int length = sizeof __FILE__;",
    "copy of file": "void use(char *); void copy() { char path[] = __FILE__; use(path); }",
    "base file": "const char *base = __BASE_FILE__;",
    "builtin file": "char last() { return __builtin_FILE()[DEPTH]; }",
    "caller's file": "#include <sdk.h>\nconst char *caller() { return sdk_caller(); }",
    "file of an SDK": "#include <sdk.h>\nconst char *sdk() { return sdk_file(); }",
    "file on the device": "DEVICE const char *on_device() { return __FILE__; }",
    "length on the device": "DEVICE int device_length() { return sizeof __FILE__; }",
    "marker of ours": 'const char *marker = R"(\n# 1 "ROOT/a.h"\n)";',
}
SOURCES = ANYWHERE | HERE
HEADER = """
    #define FACTOR 3
    #define HEADER __FILE__
    #define in_header() __FILE__
"""
SDK_HEADER = """
    inline const char *sdk_file() { return __FILE__; }
    inline const char *sdk_caller(const char *name = __builtin_FILE()) { return name; }
"""
COMMON = ["-O0", "-O3 -DNDEBUG", "-std=c++20", "-g", "-w", "-UFACTOR -DNAME=1"]
HOST = [
    *("-Os", "-Wall -Wextra", "-Wall -Werror", "-g3", "-gdwarf-4 -gz", "-g -g0", "-fPIC"),
    *("-fvisibility=hidden", "-ffunction-sections -fdata-sections", "-ffast-math", "-pipe"),
    *("-fno-exceptions", "-ffile-prefix-map=ROOT=.", "-fmacro-prefix-map=ROOT/=/src/"),
    "-ffile-prefix-map=ABOVE=/src",
]
DEVICE_DEBUG = "-G --no-compress"  # so that `outcome` can look inside
FLAGS = {
    "gcc": [*COMMON, *HOST, "-MMD", "-fsanitize=undefined,address", "-frecord-gcc-switches"],
    "hipcc": [*COMMON, *HOST, "-gline-tables-only", "-munsafe-fp-atomics", "-L/unused"],
    "nvcc": [
        *COMMON,
        *(
            DEVICE_DEBUG,
            "-lineinfo",
            "-Xcompiler=-g",
            "-Xcompiler -fPIC,-Wall",
            "-Werror all-warnings",
        ),
        *("--threads 0", "--threads=4", "-t2", "--use_fast_math", "--expt-relaxed-constexpr"),
        *("--extended-lambda", "-Xptxas=-O1", "-maxrregcount=32", "-MMD"),
        "--default-stream per-thread",
    ],
}
SETUP = {  # the backend, the source, and the flags of every case
    "gcc": ("cpu", "a.cpp", "-DDEVICE="),
    "nvcc": (CUDA, "a.cu", "-arch=sm_80 '-DDEVICE=__device__ __attribute__((used))'"),
    "hipcc": (
        ROCM,
        "a.hip",
        "-nogpuinc -nogpulib -cuid=same --offload-arch=gfx1030"
        " '-DDEVICE=__attribute__((device, used))'",
    ),
}
# The flags, the sources, and whether the second checkout must hit.
CASES = [
    ("gcc", "-O3 -DNDEBUG -MMD -Wall", list(ANYWHERE), True),
    ("gcc", "-O2 -ffile-prefix-map=ROOT=.", ["file", "copy of file"], True),
    ("gcc", "-O2 -fmacro-prefix-map=ABOVE=/src", ["file"], False),
    *(("gcc", "-O2", [name], False) for name in HERE),
    ("gcc", "-O2 -flto -frandom-seed=1", ["caller's file"], False),
    ("gcc", "-gdwarf-4 -gz", ["arithmetic"], False),
    ("gcc", "-Wall -Werror", ["warning"], False),
    ("hipcc", "-O3 -Wall -L/unused", list(ANYWHERE), True),
    ("hipcc", "-g", ["arithmetic"], False),
    ("hipcc", "-O2", ["length on the device"], False),
    ("hipcc", "-Werror -L/unused", ["arithmetic"], False),
    ("nvcc", "-O3 --threads 4 -MMD -Xfatbin=-compress-all", list(ANYWHERE), True),
    ("nvcc", f"{DEVICE_DEBUG} -Xcompiler=-g", ["arithmetic"], False),
    ("nvcc", "-O3", ["caller's file", "marker of ours"], False),
    ("nvcc", "-O3", ["file", "length on the device"], False),
    ("nvcc", "-Werror all-warnings", ["warning"], False),
]


def random_cases():
    draw = random.Random(os.environ.get("TEST_CACHE_SEED", "0"))
    more = int(os.environ.get("TEST_CACHE_CASES", "0"))
    for compiler, count in {"gcc": 6, "hipcc": 2, "nvcc": 1}.items():
        for _ in range(count + more):
            flags = draw.sample(FLAGS[compiler], draw.randint(1, 4))
            yield compiler, " ".join(flags), draw.sample(list(SOURCES), draw.randint(1, 3)), False


@pytest.fixture(scope="module")
def users(tmp_path_factory):
    """Return two users of a compiler, who share a cache and no path."""
    made = {}

    def users(compiler):
        if compiler not in made:
            folder = tmp_path_factory.mktemp(compiler)
            pair = [User(folder / name, {}, SETUP[compiler][0]) for name in ("a", "deeper/b")]
            (folder / "cache").mkdir()
            for user in pair:
                (user.home / "compiler-cache").symlink_to(folder / "cache")
                (user.home / "prefixes/sdk").mkdir()
                (user.home / "prefixes/sdk/sdk.h").write_text(SDK_HEADER)
            made[compiler] = pair
        return made[compiler]

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GPUYARD_CACHE_REMOTE", raising=False)
        yield users


def sections(content):
    return ELFFile(io.BytesIO(content)).iter_sections()


def is_loaded(section):
    return section["sh_flags"] & SH_FLAGS.SHF_ALLOC


def outcome(compiler, result, user):
    """Return all that must equal the plain compiler's."""
    said = {"failed": bool(result.code), "messages": result.messages}
    if result.code:
        return said
    content = result.object.read_bytes()
    if compiler == "gcc":
        return said | {"object": content}
    # A sliced object has its sections in another order, and nvcc's names its temporary files.
    kept = {it.name: it.data() for it in sections(content) if compiler == "hipcc" or is_loaded(it)}
    if b"-no-bb-merge" in (fatbin := kept.get(".nv_fatbin", b"")):  # ptxas's command line, with -G
        cubin = sections(fatbin[fatbin.index(b"\x7fELF") :])
        code = {it.name: it.data() for it in cubin if it.name != ".note.nv.tkinfo"}
        kept[".nv_fatbin"] = code, re.search(rb"\.version [^\0]*", fatbin)[0]
    folder = re.escape(os.fsencode(user.root.parents[1]))
    paths = set(re.findall(rb"(?:%s|/proc/self/fd)/[^\0\"\n]*" % folder, content))
    return said | {"paths": paths} | kept


@pytest.mark.parametrize(
    ("compiler", "flags", "sources", "is_shared"),
    [
        pytest.param(*it, id=f"{it[0]} {it[1]}: {', '.join(it[2])}")
        for it in (*CASES, *random_cases())
    ],
)
def test_a_cached_object_is_the_plain_compilers(users, compiler, flags, sources, is_shared):
    first, second = users(compiler)
    _, name, always = SETUP[compiler]
    # The index is that of the first letter in which the two checkouts differ.
    lines = ['#include "own.h"', f"#define DEPTH {len(os.fsencode(first.root.parents[1])) + 1}"]
    lines += ["int external() { return 0; }", *(SOURCES[each] for each in sources), ""]
    for user in (first, second):
        text = "\n".join(lines).replace("ROOT", str(first.root))
        user.write({name: text, "include/own.h": HEADER})
        words = [word.replace("ROOT", str(user.root)) for word in shlex.split(f"{always} {flags}")]
        words = [word.replace("ABOVE", str(first.root.parents[1])) for word in words]
        words += ["-isystem", user.home / "prefixes/sdk"]
        program = user.toolchain.cmake.get("HIP_HIPCC_EXECUTABLE")

        def build(enabled, user=user, words=words, program=program):
            result = user.compile(name, *words, enabled=enabled, compiler=program, code=None)
            assert not result.warnings
            return result, outcome(compiler, result, user)

        plain, expected = build(False)
        runs = [build(True) for _ in range(2 if user is first else 1)]
        for _, got in runs:
            assert got == expected
        assert not plain.code or "Werror" in flags, plain.messages
        if not plain.code and (user is first or is_shared):
            assert runs[-1][0].counts == (1, 0)
