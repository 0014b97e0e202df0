import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuyard.errors import ConfigError
from gpuyard.model.tomlfile import MAX_BYTES
from gpuyard.model.workspace import load_workspace

CLEAN = '[backend."cuda-13.2"]\narchs = ["80", "90a"]\n'
HASH = "ab" * 32


def load(repo, text):
    data = text if isinstance(text, bytes) else text.encode()
    (repo.root / "gpuyard.toml").write_bytes(data)
    return load_workspace(repo.root)


def refusal(repo, text):
    with pytest.raises(ConfigError) as error:
        workspace = load(repo, text)
        for backend in workspace.backends():
            workspace.packages(backend)
    assert "gpuyard.toml" in error.value.message
    assert error.value.hint
    return f"{error.value.message}\n{error.value.hint}"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("cuda", "CUDA").replace("90a", "90A"),
        '[backend."cuda-13.2"]\narchs = "9.0a; 8.0"\nbuild_types = ["release"]',
        '[backend."cuda-13.2"]\narchs = [80, "90a"]',
    ],
)
def test_a_config_as_people_save_it_means_the_same(repo, text):
    assert load(repo, text).cells("cuda-13.2") == load(repo, CLEAN).cells("cuda-13.2")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[backend."cuda-13.2"]\narchs = [8.0]', ['backend."cuda-13.2".archs[1]', "quotes"]),
        ('[backend."cuda-13.2"]\narchs = 8.0', ["archs", "quotes"]),
        ('[[sdk]]\nname = "x"\nversion = 7.10', ["sdk[1].version", "quotes"]),
        ('[[sdk]]\nname = "x"\nversion = "1"\ncuda = 13.0', ["sdk[1].cuda", "quotes"]),
        *(
            (f'[[sdk]]\nname = "x"\nversion = "1"\nplatform = "{name}"', [name, "linux-x86_64"])
            for name in ("linux", "linux_x86_64", "linux-x86-64", "linux-amd64")
        ),
        ("[package.a]\noptions = { V = 1.10 }", ["package.a.options.V", "quotes"]),
        ("[backend.cuda-13.2]", ['[backend."cuda-13.2"]']),
        ("[package.a.backend.cuda-13.2]", ['[package.a.backend."cuda-13.2"]']),
        ("[backends.cpu]", ['"backends"', 'did you mean "backend"']),
        ("[backend.cpu]\nDefualt = false", ['"Defualt"', 'did you mean "default"']),
        ('[backend."cdua-13.2"]', ['"cdua-13.2"', 'did you mean "cuda-13.2"']),
        ('[backend."cuda-31.2"]', ['"cuda-31.2"', "cuda-13.2"]),
        ('[backend.cpu]\narchs = ["90"]', ["cpu has no GPU architectures"]),
        ('[backend.cpu]\nbuild_types = ["Relase"]', ['did you mean "Release"']),
        ("[backend.cpu]\n[backend.CPU]", ["letter case"]),
        ('[package.core]\n[package.a]\nneeds = ["cor"]', ['package "a"', 'did you mean "core"']),
        ('[package.a]\nlibs = ["cusovler"]', ['did you mean "cusolver"']),
        ('[package.a]\nlibs = ["fmt"]', ['"fmt/VERSION"', "--conda fmt`", "[external.fmt]"]),
        ('[package.a]\nvendors = ["rcom"]', ['did you mean "rocm"']),
        ('[package.a]\nlibs = "cufft"', ["package.a.libs", "array"]),
        ('[package."../a"]', ["cannot name a folder"]),
        ('[package.a]\noptions = { "-DFOO" = "1" }', ["without -D"]),
        ('[[sdk]]\nname = "x"\nversion = "1"\nurls = ["http://127.0.0.1/x.zip"]', ["no sha256"]),
        (f'[[sdk]]\nname = "x"\nversion = "1"\nsha256 = "{HASH}"', ["no urls"]),
        ('[[sdk]]\nname = "x"\nversion = "1"\nsha256 = "abc"', ["64 hexadecimal"]),
        ('[[sdk]]\nname = "x"\nversion = "../1"\npath = "."', ["cannot name"]),
        ('[[sdk]]\nname = "x"\nversion = "1"\npath = "."\n' * 2, ["two rows"]),
        ('[[sdk]]\nname = "x"\nversion = "1"\npath = "a\\u0000"', ["sdk[1].path", "NUL"]),
        (
            '[[sdk]]\nname = "cuda"\nversion = "13.2.1"\npath = "."\n[backend."cuda-13.2.1"]',
            ['unknown backend "cuda-13.2.1"', 'did you mean "cuda-13.2"'],
        ),
        ("[build]\njobs = 10000", ["build.jobs", "9999"]),
        ("[backend.cpu\n", ["not valid TOML", "line 1"]),
        (CLEAN.encode("utf-16"), ["UTF-8"]),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, ["nested"], id="deep"),
        pytest.param("#" * (MAX_BYTES + 1), ["larger than"], id="huge"),
        (
            '[backend.cpu]\n[package.a]\nvendors = ["cuda"]\n[package.b]\nneeds = ["a"]',
            ['"b" needs "a"', "not built for cpu"],
        ),
    ],
)
def test_a_mistake_is_named_with_its_fix(repo, text, expected):
    message = refusal(repo, text)
    assert all(part in message for part in expected), message


def test_a_cycle_is_spelled_out_in_the_direction_of_needs(repo):
    text = '[package]\na.needs = ["b"]\nb.needs = ["c"]\nc.needs = ["a"]'
    message = refusal(repo, text)
    assert all(edge in message for edge in ("a -> b", "b -> c", "c -> a"))


KEYS = st.sampled_from(
    ["backend", "package", "sdk", "cpu", '"cuda-13.2"', "archs", "needs", "name", "root", "2"]
)
VALUES = st.sampled_from(['"90"', "9.0", "1", "true", "[]", '["a"]', "{}", "[{}]", "1979-05-27"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=4), VALUES), max_size=3))
def test_any_table_loads_or_is_refused_with_a_hint(repo, entries):
    text = "\n".join(f"{'.'.join(keys)} = {value}" for keys, value in entries)
    try:
        assert load(repo, text).root == repo.root
    except ConfigError as error:
        assert error.hint


def test_the_config_is_found_from_a_folder_below(repo):
    repo.write({"gpuyard.toml": CLEAN, "a/b/file": ""})
    assert load_workspace(repo.root / "a" / "b").root == repo.root


def test_each_cell_has_its_own_folder(repo):
    workspace = load(
        repo,
        '[backend."cuda-13.2"]\narchs = "90 90a 120+PTX"\nsplit = true\n'
        'build_types = ["Debug", "RelWithDebInfo"]',
    )
    cells = workspace.cells("cuda-13.2")
    assert [" ".join(map(str, cell.archs)) for cell in cells[:3]] == [
        "sm_90",
        "sm_90a",
        "sm_120 compute_120",
    ]
    assert len({workspace.cell_folder(cell) for cell in cells}) == 6


def test_the_more_exact_table_wins_for_a_backend(repo):
    workspace = load(
        repo,
        """
        [package.core]
        [package.a]
        options = { X = "all", Y = "all" }
        backend.cuda = { options = { X = "vendor", Y = "vendor" }, needs = ["core"] }
        backend."cuda-13.2".options = { X = "exact" }
        """,
    )
    core, a = workspace.packages(workspace.backend("cuda-13.2"))
    assert (core.name, a.options) == ("core", {"X": "exact", "Y": "vendor"})
    assert not any(package.needs for package in workspace.packages(workspace.backend("cpu")))


def test_a_lone_cmake_project_is_the_one_package(repo):
    repo.write({"CMakeLists.txt": ""})
    workspace = load(repo, CLEAN)
    assert [package.source for package in workspace.packages(workspace.backend("cpu"))] == [
        repo.root
    ]


def test_a_row_without_a_hash_moves_a_pinned_file(repo):
    pinned = load(repo, "").catalog.resolve("tensorrt-rtx", platform="linux-x86_64").rows[0]
    text = '[[sdk]]\nname = "TensorRT-RTX"\nversion = "1.5.0.114"\nplatform = "linux-x86_64"\n'
    catalog = load(repo, text + 'path = "trt.tar.zst"').catalog
    [row] = catalog.resolve("tensorrt-rtx", platform="linux-x86_64").rows
    assert (row.path, row.sha256) == (str(repo.root / "trt.tar.zst"), pinned.sha256)


def test_a_row_with_a_hash_replaces_one_component(repo):
    text = '[[sdk]]\nname = "cuda"\nversion = "13.2"\ncomponent = "cusolver"\n'
    catalog = load(
        repo, text + f'urls = ["http://127.0.0.1/a.zip"]\nsha256 = "{HASH.upper()}"'
    ).catalog
    rows = {
        row.component: row for row in catalog.resolve("cuda", "13.2", components=["cusolver"]).rows
    }
    assert rows["cusolver"].sha256 == HASH
    assert rows["cublas"].registry


def test_a_tilde_before_no_known_user_is_part_of_the_name(repo):
    workspace = load(repo, '[backend."cuda-13.0"]\nroot = "~no-such-user/cuda"')
    assert workspace.backend("cuda-13.0").root == repo.root / "~no-such-user/cuda"


def test_a_component_that_only_the_lock_pins_may_be_named_in_libs(repo):
    row = '[[sdk]]\nname = "cuda"\nversion = "13.3"\ncomponent = "nvidia-npp"\npath = "."'
    repo.write({"gpuyard.lock": f"format = 1\n{row}"})
    workspace = load(repo, '[package.a]\nlibs = ["nvidia-npp"]')
    assert workspace.packages(workspace.backend("cuda-13.3"))[0].libs == ("nvidia-npp",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('format = 2\n[[sdk]]\nname = "x"\nsha512 = "a"', r"gpuyard\.lock has format 2, not 1"),
        ("", r"gpuyard\.lock: Object missing required field `format`"),
    ],
)
def test_a_lock_of_another_format_is_refused_as_such(repo, text, message):
    repo.write({"gpuyard.lock": text})
    with pytest.raises(ConfigError, match=message):
        load(repo, "")


def test_a_misspelt_mirror_kind_is_refused_before_any_download(repo):
    with pytest.raises(ConfigError, match="pipy"):
        load(repo, '[mirrors]\npipy = "http://a"')


def test_an_empty_mirror_is_none(repo):
    assert load(repo, '[mirrors]\npypi = ""\nconda = [" "]').config.mirrors == {
        "pypi": (),
        "conda": (),
    }
