"""Read the Release file of an apt repository, and check its OpenPGP signature."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pysequoia import Cert, Sig, verify
from pysequoia.packet import PacketPile

from gpuyard.errors import ConfigError, FetchError
from gpuyard.lock.indexes import Document, Indexes
from gpuyard.lock.source import Source
from gpuyard.model.paths import user_path
from gpuyard.store.download.addresses import redacted

KEYRINGS = [Path("/usr/share/keyrings"), Path("/etc/apt/keyrings"), Path("/etc/apt/trusted.gpg.d")]
_DEBIAN_KEYRINGS = "debian-archive-*"


def read_release(
    source: Source, addresses: Sequence[str], folder: str, indexes: Indexes
) -> Document:
    """Return the signed text alone. Only a `--repository` with no known key may go unchecked."""
    release = indexes.first(addresses, [f"{folder}InRelease", f"{folder}Release"])
    detached = None
    if release.name == f"{folder}Release":
        with suppress(FetchError):
            detached = indexes.first([release.base], [f"{folder}Release.gpg"]).data
    keys = _trusted_keys(source)
    signers: list[str] = []

    def lookup(fingerprints: list[str]) -> list[Cert]:
        signers.extend(fingerprints)
        return keys

    with suppress(RuntimeError):
        signature = Sig.from_bytes(detached) if detached else None
        text = verify(bytes=release.data, store=lookup, signature=signature).bytes
        return release._replace(data=text or release.data)
    place = redacted(release.url)
    if _holds_any(keys, signers):
        raise FetchError(
            f"the signature of {place} is not valid: the file was changed, or the key has expired",
            "try another mirror, or update the keyring",
        )
    problem = f"has a signature by the unknown key {signers[0]}" if signers else "has no signature"
    if source.keyring or not source.repository:
        raise FetchError(
            f"{place} {problem}",
            "name the repository's keys with --keyring FILE; Debian's are in its package "
            "debian-archive-keyring. An unsigned mirror can be given as --repository URL",
        )
    indexes.reporter.warn(f"{place} {problem}, so its hashes are unchecked; add --keyring FILE")
    return release


def _trusted_keys(source: Source) -> list[Cert]:
    if source.keyring:
        with suppress(RuntimeError):
            if keys := Cert.split_file(str(user_path(source.keyring))):
                return keys
        raise ConfigError(
            f"cannot read OpenPGP keys from {source.keyring}", "name a .gpg or .asc file"
        )
    keys = []
    pattern = "*" if source.repository else _DEBIAN_KEYRINGS
    for file in (file for folder in KEYRINGS for file in sorted(folder.glob(pattern))):
        if "removed" not in file.name:
            with suppress(RuntimeError):
                keys += Cert.split_file(str(file))
    return keys


def _holds_any(keys: Sequence[Cert], signers: Sequence[str]) -> bool:
    """Tell a bad signature from an unknown key. A signer is a subkey's fingerprint or key ID."""
    packets = (packet for key in keys for packet in PacketPile.from_bytes(bytes(key)))
    return any((packet.fingerprint or "").endswith(tuple(signers)) for packet in packets)
