import pytest
from pysequoia import SignatureMode, Tsk
from support.indexes import signed

from gpuyard.errors import ConfigError, FetchError
from gpuyard.events import Reporter

FOLDER = "debian/dists/stable"
STRANGER = Tsk.generate("stranger")


@pytest.fixture
def release(site):
    return site.apt({"a 1": ""})


@pytest.fixture
def pin_a(pin):
    return lambda **more: pin(apt=("a",), suite="stable", **more)[""].release


@pytest.mark.parametrize("own", [False, True], ids=["debian", "repository"])
def test_a_changed_release_file_is_refused(site, release, pin_a, own):
    site.put(f"{FOLDER}/InRelease", signed(release).replace(b"SHA256:", b"Suite: x\nSHA256:"))
    with pytest.raises(FetchError, match="is not valid"):
        pin_a(repository=site.mirrors["debian"] if own else "")


def test_text_outside_the_signature_does_not_count(site, release, pin_a):
    other = site.apt({"a 2": ""})
    site.put(f"{FOLDER}/InRelease", other + b"\n" + signed(release))
    with pytest.raises(FetchError, match=r"differs from the hash|signature"):
        pin_a()


def test_a_detached_signature_is_checked(site, release, pin_a):
    (site.root / FOLDER / "InRelease").unlink()
    with pytest.raises(FetchError, match="has no signature"):
        pin_a()
    site.put(f"{FOLDER}/Release.gpg", signed(release, mode=SignatureMode.DETACHED))
    assert pin_a() == "1"
    site.put(f"{FOLDER}/Release", b"Suite: x\n" + release)
    with pytest.raises(FetchError, match="is not valid"):
        pin_a()


def test_another_key_counts_only_when_it_is_named(site, release, pin_a, keyring, tmp_path):
    site.put(f"{FOLDER}/InRelease", signed(release, STRANGER))
    theirs = tmp_path / "theirs.asc"
    theirs.write_text(str(STRANGER.extract_certificate()))
    with pytest.raises(FetchError, match="unknown key"):
        pin_a()
    with pytest.raises(FetchError, match="unknown key"):
        pin_a(repository=site.mirrors["debian"], keyring=str(keyring))
    assert pin_a(keyring=str(theirs)) == "1"


def test_a_repository_with_no_known_key_gets_a_warning(site, release, pin_a, monkeypatch):
    warnings = []
    monkeypatch.setattr(Reporter, "warn", lambda _, text: warnings.append(text))
    site.put(f"{FOLDER}/InRelease", signed(release, STRANGER))
    assert pin_a(repository=site.mirrors["debian"]) == "1"
    assert "--keyring" in warnings[0]


@pytest.mark.parametrize("content", [None, b"", b"not a key"])
def test_a_keyring_without_keys_is_named(release, pin_a, tmp_path, content):
    path = tmp_path / "keys.gpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ConfigError, match=r"keys\.gpg"):
        pin_a(keyring=str(path))
