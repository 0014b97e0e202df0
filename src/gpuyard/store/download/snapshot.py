"""Find a file that has left Debian's pool, through the snapshot archive's JSON interface."""

import re

import msgspec

from gpuyard.errors import FetchError
from gpuyard.store.download.addresses import joined, local_path, redacted
from gpuyard.store.download.network import Client, Stream


class _Version(msgspec.Struct):
    version: str = ""
    binary_version: str = ""


class _Name(msgspec.Struct):
    name: str


class _Answer(msgspec.Struct):
    result: list[_Version] = []
    fileinfo: dict[str, list[_Name]] = {}


def is_dated(base: str) -> bool:
    """Tell one copy of the archive (`.../archive/debian/<time>`, or a folder) from the site."""
    return "/archive/" in base or bool(local_path(base))


def snapshot_addresses(client: Client, base: str, pool_path: str) -> list[str]:
    if is_dated(base):
        return [joined(base, pool_path)]
    name = pool_path.rpartition("/")[2]
    package, _, rest = name.partition("_")
    binary = name.endswith(".deb")
    kind, listing = ("binary", "binfiles") if binary else ("package", "srcfiles")
    wanted = re.split(r"_|\.orig[.-]|\.debian\.tar|\.tar\.|\.dsc$", rest)[0]
    for entry in _ask(client, joined(base, f"mr/{kind}/{package}/")).result:
        version = entry.binary_version or entry.version
        plain = version.split(":")[-1]  # file names omit the epoch; an .orig's, the revision too
        if wanted in (plain, plain.rpartition("-")[0]):
            url = joined(base, f"mr/{kind}/{package}/{version}/{listing}") + "?fileinfo=1"
            for digest, names in _ask(client, url).fileinfo.items():
                if _Name(name) in names:
                    return [joined(base, f"file/{digest}")]
    raise FetchError(f"{redacted(base)} does not list {name}")


def _ask(client: Client, url: str) -> _Answer:
    try:
        return msgspec.json.decode(Stream(client, url, accept="*/*").read(), type=_Answer)
    except (msgspec.DecodeError, RecursionError):
        raise FetchError(
            f"{redacted(url)} is not an answer of Debian's snapshot archive",
            "check `debian-snapshot` under [mirrors]",
        ) from None
