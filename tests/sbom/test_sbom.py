import json
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from hypothesis import given
from hypothesis import strategies as st
from support import archives, projects, recipes

from gpuyard.model.rows import RegistryFile, Row
from gpuyard.sbom.components import purl_of
from gpuyard.sbom.copyright import declared_licences

ROOT = Path(__file__).parents[2]
COPYRIGHT = b"""\
Format: http://www.debian.org/doc/packaging-manuals/copyright-format/1.0/

Files: *
Copyright: 2020 Someone
License: Apache-2.0

Files: extra/*
Copyright: 2021 Someone
License: GPL-2+ or Expat

License: Unused
 Some text.
"""


class Sbom:
    """A document that is valid, and in which every reference leads to a component."""

    def __init__(self, text):
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
        self.text, document = text, json.loads(text)
        self.root = document["metadata"]["component"]
        self.parts = {each["bom-ref"]: each for each in document.get("components", [])}
        self.needs = {e["ref"]: set(e.get("dependsOn", [])) for e in document["dependencies"]}
        assert set().union(*self.needs.values()) == set(self.parts)

    def note(self, ref, name):
        notes = {each["name"]: each["value"] for each in self.parts[ref]["properties"]}
        return notes[f"gpuyard:{name}"]

    def sha256(self, ref):
        (found,) = self.parts[ref]["hashes"]
        assert found["alg"] == "SHA-256"
        return found["content"]

    def licences(self, ref):
        return [each.get("license", each) for each in self.parts[ref].get("licenses", [])]


def sbom(cli, backend="cpu", *flags, **options):
    return Sbom(cli("sbom", backend, "--json", *flags, **options).stdout)


def with_sdk(repo, *rows):
    tables = "".join(f'[[sdk]]\nname = "mine"\nversion = "1.0"\n{row}\n' for row in rows)
    repo.write({"gpuyard.toml": f'[backend.cpu]\n[package.core]\nlibs = ["mine"]\n{tables}'})


def test_lists_a_toolkit_from_the_catalog_without_fetching(repo, cli, home):
    config = '[package.core]\n[package.fft]\nlibs = ["cufft"]\nneeds = ["core"]'
    repo.write({"gpuyard.toml": config})
    found = sbom(cli, "cuda-13.2", "--archs", "90", "--build-type", "debug")
    assert found.root["bom-ref"] == "cell:cuda-13.2-sm_90-debug"
    assert found.needs["package:fft"] == {"package:core", "sdk:cuda", "sdk:cuda/cufft"}
    assert "sdk:cuda/cudart" in found.needs["sdk:cuda/nvcc"]
    assert "sdk:cuda/cusolver" not in found.parts
    assert found.parts["sdk:cuda/cufft"]["purl"].startswith("pkg:pypi/nvidia-cufft@")
    catalog = (ROOT / "src/gpuyard/data/catalog/cuda/13.2.toml").read_text()
    for ref in found.needs["sdk:cuda"]:
        assert found.sha256(ref) in catalog
        assert found.licences(ref)
    assert not (repo.root / "build").exists()
    assert not home.exists()


def test_an_installed_toolkit_has_no_hash_and_no_path(repo, cli, tmp_path):
    config = f'[backend."cuda-13.2"]\nroot = "{tmp_path}"\narchs = "90"\n[package.core]'
    repo.write({"gpuyard.toml": config})
    found = sbom(cli, "cuda-13.2")
    assert set(found.parts) == {"sdk:cuda", "package:core"}
    assert found.note("sdk:cuda", "origin") == "installed"
    assert "hashes" not in found.parts["sdk:cuda"]
    assert str(tmp_path) not in found.text


def test_credentials_and_local_addresses_are_left_out(repo, cli):
    urls = '["https://me:s3cret@a.example/m.tgz?token=s3cret", "file:///private/m.tgz"]'
    with_sdk(repo, f'urls = {urls}\nsha256 = "{"a" * 64}"\nlicense = "MIT OR Apache-2.0"')
    found = sbom(cli)
    references = found.parts["sdk:mine/mine"]["externalReferences"]
    assert [each["url"] for each in references] == ["https://a.example/m.tgz"]
    assert found.licences("sdk:mine/mine") == [{"expression": "MIT OR Apache-2.0"}]
    assert "s3cret" not in found.text
    assert "private" not in found.text


def test_a_local_archive_is_hashed_and_a_folder_is_not(repo, cli):
    repo.write({"stand-in/a.h": "", "stand-in.tgz": "bytes"})
    with_sdk(
        repo,
        'component = "file"\npath = "stand-in.tgz"',
        f'component = "folder"\npath = "stand-in"\nsha256 = "{"a" * 64}"',
    )
    found = sbom(cli)
    assert found.sha256("sdk:mine/file") == archives.sha256(b"bytes")
    assert found.note("sdk:mine/folder", "origin") == "local folder"
    assert "hashes" not in found.parts["sdk:mine/folder"]
    assert "stand-in" not in found.text


@pytest.mark.parametrize("kept", ["prefixes", "archives"])
def test_debian_licences_come_only_from_the_packages_own_file(repo, cli, home, tmp_path, kept):
    contents = {
        "base": {"./usr/share/doc/base/copyright": COPYRIGHT},
        "linked": {"./usr/share/doc/linked": archives.Link("base")},
        "prose": {"./usr/share/doc/prose/copyright": b"This is under the MIT licence.\n"},
    }
    mirror, rows = tmp_path / "mirror", []
    (mirror / "pool").mkdir(parents=True)
    for name, members in contents.items():
        data, file = archives.deb(archives.archive("tar.gz", members)), f"pool/{name}_1-2_all.deb"
        (mirror / file).write_bytes(data)
        rows.append(
            f'component = "{name}"\nsha256 = "{archives.sha256(data)}"\n'
            f'registry = {{ kind = "debian", package = "{name}", file = "{file}" }}'
        )
    with_sdk(repo, *rows)

    before = cli("sbom", "cpu", "--json")
    assert "licences of 3 Debian packages are left out" in before.stderr
    assert Sbom(before.stdout).licences("sdk:mine/base") == []

    cli("fetch-sdks", "--only", "mine", env={"GPUYARD_MIRROR_DEBIAN": mirror})
    for other in {"prefixes", "archives"} - {kept}:
        (home / other).rename(tmp_path / other)
    after = cli("sbom", "cpu", "--json")
    assert not after.stderr
    found = Sbom(after.stdout)
    for ref in ("sdk:mine/base", "sdk:mine/linked"):
        assert found.licences(ref) == [{"id": "Apache-2.0"}, {"name": "GPL-2+ or Expat"}]
    assert found.licences("sdk:mine/prose") == []
    assert found.note("sdk:mine/prose", "license-source") == "not declared"


def test_recipes_come_with_their_sources_and_what_they_require(repo, cli):
    pin = f'sources:\n  "1.0":\n    url: https://a.example/low.tgz\n    sha256: {"b" * 64}'
    top = ('version = "2.0"', 'requires = "low/1.0"', 'test_requires = "checker/3.0"')
    repo.write(
        recipes.header_recipe("top", *top)
        | recipes.header_recipe("low")
        | recipes.header_recipe("checker", 'version = "3.0"')
        | {"third_party/low/conandata.yml": pin, "gpuyard.toml": '[package.core]\nneeds = ["top"]'}
    )
    found = sbom(cli)
    assert found.needs["package:core"] == {"recipe:top"}
    assert found.needs["recipe:top"] == {"recipe:low", "recipe:checker"}
    assert found.sha256("recipe:low/low") == "b" * 64
    assert found.licences("recipe:top") == [{"id": "MIT"}]
    assert found.parts["recipe:checker"]["scope"] == "excluded"
    assert "scope" not in found.parts["recipe:low"]


def test_a_built_cell_lists_its_binaries_with_their_hashes(repo, cli):
    repo.write(projects.library("core") | {"gpuyard.toml": "[backend.cpu]\n[package.core]"})
    cli("sbom", "cpu")  # the build must accept the folder that this makes
    cli("build", "cpu", "--no-cache")
    assert cli("sbom", "cpu").stdout == "build/cpu-release/sbom.cdx.json\n"
    folder = repo.root / "build/cpu-release"
    found = Sbom((folder / "sbom.cdx.json").read_text())
    (binary,) = found.parts["package:core"]["components"]
    assert binary["name"] == "lib/libcore.so"
    built = (folder / "prefix/lib/libcore.so").read_bytes()
    assert binary["hashes"][0]["content"] == archives.sha256(built)
    assert str(repo.root.parent) not in found.text

    repo.write({"mine/include/mine.h": ""})
    with_sdk(repo, 'path = "mine"')
    assert "core was built with other SDKs" in cli("sbom", "cpu", "--json", code=2).stderr
    cli("build", "cpu", "--no-cache")
    assert "sdk:mine" in sbom(cli).needs["package:core"]


def test_output_gets_the_document_that_json_prints(repo, cli):
    repo.write({"gpuyard.toml": ""})
    printed = sbom(cli, "cpu", "--output", "new folder/bóm.json").text
    assert (repo.root / "new folder/bóm.json").read_text() == printed


@pytest.mark.sdk
def test_every_package_of_the_real_rocm_toolkit_is_accounted_for(cli):
    cli("fetch-sdks", "--only", "rocm-5.7", cwd=ROOT)
    found = sbom(cli, "rocm-5.7", cwd=ROOT)
    sources = {found.note(ref, "license-source") for ref in found.needs["sdk:rocm"]}
    assert sources >= {"debian/copyright", "not declared"}
    assert {"name": "Expat"} in found.licences("sdk:rocm/libamdhip64-5")
    assert "recipe:rocrand" in found.needs["recipe:hiprand"]


@pytest.mark.parametrize(
    ("kind", "file", "purl"),
    [
        ("pypi", "a_b-1.2-py3-none-any.whl", "pypi/a-b@1.2?file_name=a_b-1.2-py3-none-any.whl"),
        ("pypi", "a-b-1.2.tar.gz", "pypi/a-b@1.2?file_name=a-b-1.2.tar.gz"),
        (
            "conda",
            "noarch/a-b-1.2-h3_0.conda",
            "conda/a-b@1.2?build=h3_0&channel=conda-forge&subdir=noarch&type=conda",
        ),
        ("debian", "pool/a-b_1.2-3_amd64.deb", "deb/debian/a-b@4:1.2-3?arch=amd64"),
        ("debian", "pool/a-b_1.2.orig.tar.xz", "deb/debian/a-b@1.2?arch=source"),
        ("debian", "pool/odd.zip", None),
    ],
)
def test_a_purl_is_read_off_the_files_name(kind, file, purl):
    found = purl_of(Row("x", "9", release="4:1.2-3", registry=RegistryFile(kind, "a-b", file)))
    assert (found and found.to_string()) == (purl and f"pkg:{purl}")


@given(st.integers(0, len(COPYRIGHT)), st.integers(0, 40), st.binary(max_size=8))
def test_a_damaged_copyright_file_gives_only_names_that_are_in_it(start, lost, added):
    text = COPYRIGHT[:start] + added + COPYRIGHT[start + lost :]
    assert all(name in text.decode(errors="replace") for name in declared_licences(text))
