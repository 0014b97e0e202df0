import lzma

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.indexes import sha256

from gpuyard.errors import ConfigError, FetchError


@pytest.fixture
def pin_debs(pin):
    return lambda *names, **more: pin(apt=names, **{"suite": "stable"} | more)


def test_the_closure_follows_versions_alternatives_and_providers(site, pin_debs):
    site.apt(
        {
            "hipcc 5.7": "Pre-Depends: libc\nDepends: absent | clang (<< 18),\n linker:any\n"
            "Recommends: docs",
            "clang 9": "",
            "clang 17": "Depends: hipcc",
            "clang 18": "",
            "lld 1": "Provides: other, linker (= 1)",
            "libc 1:1": "",
            "libc 2": "",
            "docs 1": "",
        }
    )
    rows = pin_debs("hipcc")
    releases = {name: row.release for name, row in rows.items()}
    assert releases == {"hipcc": "5.7", "clang": "17", "lld": "1", "libc": "1:1"}
    assert rows["hipcc"].needs == ("libc", "clang", "lld")
    assert rows["clang"].sha256 == sha256(b"clang 17")
    assert (rows["clang"].registry.kind, rows["clang"].registry.file) == (
        "debian",
        "pool/clang_17.deb",
    )


def test_an_alternative_that_is_already_taken_serves(site, pin_debs):
    site.apt({"a 1": "Depends: b | c", "b 1": "", "c 1": ""})
    assert set(pin_debs("a", "c")) == {"a", "c"}


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    graph=st.fixed_dictionaries(dict.fromkeys("abcde", st.sets(st.sampled_from("abcde")))),
    excluded=st.sets(st.sampled_from("bcde")),
)
def test_exactly_what_is_reachable_past_the_excludes_is_pinned(site, pin_debs, graph, excluded):
    site.apt({f"{n} 1": f"Depends: {', '.join(sorted(needs))}" for n, needs in graph.items()})
    reachable = {"a"}
    for _ in graph:
        reachable |= {need for name in reachable for need in graph[name]} - excluded
    rows = pin_debs("a", exclude=tuple(excluded))
    assert {row.registry.package for row in rows.values()} == reachable


def test_a_vendors_repository_gives_urls(site, pin_debs):
    packages = {"hipcc 1": "", "hipcc 2": ""}
    site.apt(packages, "amd/dists/jammy", "main/binary-amd64/Packages.gz")
    row = pin_debs("hipcc=1", suite="jammy", repository=f"{site.url}/amd/")[""]
    assert (row.urls, row.registry) == ((f"{site.url}/amd/pool/hipcc_1.deb",), None)


@pytest.mark.parametrize("suite", ["/", "./"])
def test_a_flat_repository_is_read(site, pin_debs, suite):
    site.apt({"a 1": ""}, "flat", "Packages.gz")
    assert pin_debs("a", suite=suite, repository=f"{site.url}/flat")[""].release == "1"


def test_an_unmet_dependency_names_the_way_out(site, pin_debs):
    site.apt({"a 1": "Depends: libc6 (>= 2.34)", "libc6 2.31": ""})
    with pytest.raises(ConfigError, match=r"a depends on libc6 >= 2\.34") as error:
        pin_debs("a")
    assert "--exclude libc6" in error.value.hint


@pytest.mark.parametrize(("name", "hint"), [("hipc", '"hipcc"'), ("hipcc=9", "versions: 2, 1")])
def test_an_unknown_package_or_version_lists_what_exists(site, pin_debs, name, hint):
    site.apt({"hipcc 1": "", "hipcc 2": ""})
    with pytest.raises(ConfigError) as error:
        pin_debs(name)
    assert hint in error.value.hint


def test_an_index_that_differs_from_the_release_file_is_refused(site, pin_debs):
    site.apt({"a 1": ""})
    site.put("debian/dists/stable/main/binary-amd64/Packages.xz", lzma.compress(b"Package: a"))
    with pytest.raises(FetchError, match="differs from the hash"):
        pin_debs("a")


def test_an_unknown_suite_or_platform_is_named(site, pin_debs):
    site.apt({"a 1": ""})
    with pytest.raises(FetchError, match="dists/stabel/Release"):
        pin_debs("a", suite="stabel")
    with pytest.raises(ConfigError, match="binary-arm64"):
        pin_debs("a", platforms=("linux-aarch64",))


def test_an_overlay_gives_what_is_named_and_only_the_dependencies_that_must_be_new(site, pin_debs):
    site.apt({"a 2": "Depends: b (>= 2), libc", "b 2": "", "libc 2": ""}, "debian/dists/new")
    site.apt({"a 1": "", "b 1": "", "c 1": "", "libc 1": ""})
    rows = pin_debs("a", "c", suite="new,stable")
    releases = {name: row.release for name, row in rows.items()}
    assert releases == {"a": "2", "b": "2", "c": "1", "libc": "1"}


def test_a_rocm_library_is_marked_with_all_that_only_it_needs(site, pin_debs):
    site.apt(
        {
            "hipcc 7": "Depends: libc",
            "librocblas-dev 7": "Depends: librocblas5",
            "librocblas5 7": "Depends: libc, libfmt\nX-Rocm-Gpu-Architecture: gfx942 gfx1201",
            "libfmt 1": "",
            "libc 1": "",
        }
    )
    rows = pin_debs("hipcc", "librocblas-dev", name="rocm", version="7.2")
    assert {name: row.when for name, row in rows.items() if row.when} == {
        "librocblas-dev": "named",
        "librocblas5": "running",
        "libfmt": "named",
    }
    assert rows["librocblas5"].archs == ("gfx942", "gfx1201")
